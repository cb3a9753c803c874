//! Ends a worker process when its parent has gone.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use pyo3::prelude::*;

/// Kills this process and its group once standard input, a pipe from the parent, is closed.
///
/// The thread is native, so that it works while user code holds the GIL.
#[pyfunction]
pub fn die_with_parent() -> PyResult<()> {
    let lifeline: OwnedFd = std::io::stdin().as_fd().try_clone_to_owned()?;
    std::thread::Builder::new().spawn(move || {
        let _ = std::io::copy(&mut File::from(lifeline), &mut std::io::sink());
        // SAFETY: neither call touches memory. The group with this process's number is its own.
        unsafe { libc::killpg(libc::getpid(), libc::SIGKILL) };
    })?;
    Ok(())
}
