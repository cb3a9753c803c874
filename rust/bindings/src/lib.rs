//! `npipeline._core`: moves Python objects through the core's channels and operators.
//!
//! Only the path that each item takes is here. What happens once a run, or once a wait, is Python.

mod call;
mod channel;
mod copier;
mod edge;
mod exclusive;
mod handover;
mod object;
mod records;
mod signal;
mod slots;
mod spare;
mod stage;
mod state;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        channel::{ChannelBase, ChannelCall, ChannelMethod},
        edge::Edge,
        records::{CsvReader, CsvWriter},
        signal::Signal,
        stage::{Chain, Driver, Read, TaskDriver, ThreadDriver},
        state::{NodeState, StageState},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        ThreadDriver::install_slots(py);
        TaskDriver::install_slots(py);
        ChannelCall::install_slots(py);
        ChannelMethod::install_slots(py)
    }
}
