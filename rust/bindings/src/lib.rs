//! `npipeline._core`: moves Python objects through the core's channels and operators.
//!
//! Only the path that each item takes is here. What happens once a run, or once a wait, is Python.

mod affinity;
mod bulk;
mod call;
mod channel;
mod clock;
mod copier;
mod edge;
mod exchange;
mod exclusive;
mod handover;
mod keyed;
mod lifeline;
mod object;
mod records;
mod sampler;
mod selector;
mod signal;
mod slots;
mod spare;
mod stage;
mod state;
mod stateful;
mod throw_filter;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    use pyo3::prelude::*;

    use crate::slots::Awaitable;

    #[pymodule_export]
    use crate::{
        channel::{ChannelBase, ChannelCall, ChannelMethod},
        clock::monotonic,
        edge::Edge,
        exchange::share_of,
        lifeline::{wait_for_stop, watch_lifeline},
        records::{
            CsvReader, CsvWriter, SafePoints, Shape, as_json_elements, column_of, columns_of,
            containers_if_finite, copy_rows, count_json_lines, count_line_feeds, fitting_records,
            holds_bytes, join_lines, json_element_ends, split_lines, types_of, wall_times,
        },
        sampler::Sampler,
        selector::Selector,
        signal::Signal,
        stage::{Chain, Driver, Pool, Read, Seat, TaskDriver, ThreadDriver, refuse_async},
        state::{NodeState, StageState},
        throw_filter::ThrowFilter,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        std::sync::LazyLock::force(&crate::clock::EPOCH);
        ThreadDriver::install_slots(py);
        TaskDriver::install_slots(py);
        ThrowFilter::install_await(py);
        ChannelCall::install_slots(py);
        ChannelMethod::install_slots(py)
    }
}
