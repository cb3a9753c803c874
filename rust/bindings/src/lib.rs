//! `npipeline._core`: moves Python objects through the core's channels and operators.
//!
//! Only the path that each item takes is here. What happens once a run, or once a wait, is Python.

mod call;
mod channel;
mod copier;
mod edge;
mod exclusive;
mod object;
mod records;
mod signal;
mod stage;
mod state;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        channel::ChannelBase,
        edge::Edge,
        records::{CsvReader, CsvWriter},
        signal::Signal,
        stage::{Chain, Driver, TaskDriver, ThreadDriver},
        state::{NodeState, StageState},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) {
        crate::stage::install_slots(module.py());
    }
}
