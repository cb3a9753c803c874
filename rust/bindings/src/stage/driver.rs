//! What the thread driver and the task driver share: every pause but the act of waiting.

use std::sync::Arc;

use npipeline_core::marker::{Barrier, Marker, Origin, Relay};
use pyo3::exceptions::PyRuntimeError;
use pyo3::gc::PyVisit;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::segment::Segment;
use super::{Awaited, Chain, Context, Fault, Pause, Pull, Suspension, Wait};
use crate::call::call_method;
use crate::channel::ChannelBase;
use crate::clock;
use crate::edge::Edge;
use crate::exclusive::{Exclusive, Guard};
use crate::object::{Object, Traversal, visit_all};
use crate::signal::Signal;
use crate::state::{Flag, StageState};
use crate::stateful::Saving;

/// What a driver has to do about a pause.
pub(super) enum Duty {
    PullAgain,
    End,
    /// Let others run, by the host's `breathe`.
    Breathe,
    /// The host's `attend` has been called. A task has yet to await what it gave.
    Attend(Object),
    Wait(Box<Wait>),
    Suspend(Box<Suspension>),
}

/// Whose coroutine a task driver is suspended in.
pub(super) enum Waiting {
    User,
    /// The host's, possibly on a public channel.
    Host(Option<Object>),
}

pub(super) struct Pump {
    /// `None` once the stage is over.
    chain: Option<Segment>,
    pub context: Context,
    pub suspended: Option<(Object, Waiting)>,
    relay: Option<Arc<Relay>>,
    /// Edges that get its markers at once.
    forwards_to: Vec<Py<Edge>>,
    origin: Origin,
    /// A pause that `fill` met and left for the next pull.
    deferred: Option<Pause>,
    reports_end: bool,
    ended: bool,
}

impl Pump {
    #[inline(always)]
    pub fn pull(&mut self) -> Pull {
        match &mut self.chain {
            Some(chain) if self.deferred.is_none() => chain.pull(&mut self.context),
            _ => Err(self.deferred.take().unwrap_or(Pause::Check)),
        }
    }

    pub fn call_host<'py>(
        &'py self,
        name: &Bound<'py, pyo3::types::PyString>,
        arguments: impl IntoPyObject<'py, Output = Bound<'py, pyo3::types::PyTuple>, Error: Into<PyErr>>,
    ) -> PyResult<Object> {
        call_method(&self.context.host.bind(), name, arguments)
    }

    /// An error is what the reader of the stream should get.
    #[inline(never)]
    pub fn handle(&mut self, pause: Pause, py: Python<'_>) -> PyResult<Duty> {
        // Under a hand-written slot PyO3 defers the release of what it drops, until it attaches.
        Python::try_attach(|_| ());
        match pause {
            Pause::Suspend(suspension) => Ok(Duty::Suspend(suspension)),
            Pause::Fault(fault) => {
                let Fault {
                    node,
                    position,
                    error,
                } = *fault;
                let arguments = (node, Object::from_error(py, error), position);
                Err(self
                    .call_host(intern!(py, "node_failed"), arguments)?
                    .into_error(py))
            }
            // Even if it is halted: the stages after it may have had the barrier, and counted on it.
            Pause::Marker(marker @ Marker::Barrier(barrier)) => {
                self.pass(marker);
                let states = match barrier {
                    Barrier::Save => self.snapshot(py)?,
                    Barrier::Flush => PyDict::new(py),
                };
                self.attend("barrier", states, py)
            }
            _ if self.context.is_halted() || self.chain.is_none() => Err(self
                .call_host(intern!(py, "interruption"), ())?
                .into_error(py)),
            Pause::End if std::mem::take(&mut self.reports_end) => {
                self.attend("end", py.None(), py)
            }
            Pause::End => {
                self.ended = true;
                Ok(Duty::End)
            }
            Pause::Marker(marker) => {
                self.pass(marker);
                Ok(Duty::PullAgain)
            }
            Pause::SafePoint { is_between } => self.attend("safe point", is_between, py),
            Pause::Check | Pause::Wait(_) if self.context.stage.get().has_errand.take() => {
                self.attend("errand", py.None(), py)
            }
            Pause::Check if self.is_breath_due() => Ok(Duty::Breathe),
            Pause::Check => Ok(Duty::PullAgain),
            Pause::Wait(wait) => Ok(Duty::Wait(wait)),
        }
    }

    fn attend<'py>(
        &'py self,
        occasion: &str,
        detail: impl IntoPyObject<'py>,
        py: Python<'py>,
    ) -> PyResult<Duty> {
        let attended = self.call_host(intern!(py, "attend"), (occasion, detail));
        attended.map(Duty::Attend)
    }

    /// Gives the state of each operator that has one, by its node's name. All are waiting for
    /// input, since a barrier has just passed them.
    fn snapshot<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (states, mut next) = (PyDict::new(py), self.chain.as_mut());
        while let Some(segment) = next {
            if let Some((node, operator)) = segment.operator() {
                let mut saving = Saving::new(py);
                operator.snapshot(&mut saving)?;
                states.set_item(&node.get().name, saving.finish())?;
            }
            next = segment.upstream_mut();
        }
        Ok(states)
    }

    fn is_breath_due(&self) -> bool {
        self.context.budget.renew() | self.context.stage.get().must_breathe.take()
    }

    fn pass(&mut self, marker: Marker) {
        if let Marker::From(origin) = marker {
            self.origin = origin;
        }
        if let Some(relay) = &self.relay {
            relay.push(marker);
        }
        for edge in &self.forwards_to {
            edge.get().channel.mark(marker);
        }
    }

    /// Calls the host's `wait`, which a thread comes back from and a task has yet to await. Also
    /// gives the public channel that is waited on, for [`Self::end_wait`].
    pub fn begin_wait(
        &self,
        wait: Wait,
        signal: &Py<Signal>,
    ) -> (PyResult<Object>, Option<Object>) {
        let until = wait.until.map(clock::seconds_at);
        let (edges, reason, channel) = match wait.on {
            Awaited::Input(edges) => (edges, "input", None),
            Awaited::Room(edge) => (vec![edge], "room", None),
            Awaited::Channel(channel) => (Vec::new(), "input", Some(channel)),
            Awaited::Workers => (Vec::new(), "workers", None),
        };
        let name = intern!(self.context.py(), "wait");
        (
            self.call_host(name, (signal, until, edges, reason)),
            channel,
        )
    }

    pub fn end_wait(&self, channel: Option<Object>) {
        self.leave(channel);
        self.context.signal.clear();
        self.context.budget.rest();
    }

    /// A waiter left on a public channel would use up a wake-up meant for another receiver.
    fn leave(&self, channel: Option<Object>) {
        if let Some(channel) = channel
            && let Ok(channel) = channel.bind().cast::<ChannelBase>()
        {
            channel.get().channel.withdraw(&self.context.signal);
        }
    }
}

/// Pulls items through a chain.
#[pyclass(frozen, subclass, module = "npipeline._core")]
pub struct Driver {
    pump: Exclusive<Pump>,
    /// Wakes the driver when it waits.
    #[pyo3(get)]
    pub(super) signal: Py<Signal>,
    pub(super) started: Flag,
}

impl Driver {
    pub(super) fn new(
        chain: &mut Chain,
        host: Object,
        stage: Py<StageState>,
        is_task: bool,
    ) -> PyResult<Self> {
        let signal = Py::new(host.py(), Signal::default())?;
        let context = Context::new(host, stage, Arc::clone(&signal.get().0), is_task);
        let pump = Pump {
            chain: Some(chain.finish()?),
            context,
            suspended: None,
            relay: None,
            forwards_to: Vec::new(),
            origin: 0,
            deferred: None,
            reports_end: false,
            ended: false,
        };
        Ok(Self {
            pump: Exclusive::new(pump),
            signal,
            started: Flag::default(),
        })
    }

    #[inline(always)]
    pub(super) fn pump(&self) -> PyResult<Guard<'_, Pump>> {
        self.pump.take().ok_or_else(already_reading)
    }

    pub(super) fn relay_markers(&self) -> PyResult<Arc<Relay>> {
        Ok(Arc::clone(self.pump()?.relay.get_or_insert_default()))
    }
}

#[cold]
pub(super) fn already_reading() -> PyErr {
    PyRuntimeError::new_err(
        "this stream is already being read. To share it among threads or tasks, read it in one \
         and send the items to a Channel",
    )
}

#[pymethods]
impl Driver {
    /// Whether anything has asked for an item.
    #[getter]
    fn started(&self) -> bool {
        self.started.get()
    }

    /// Whether the stream was read to its end.
    #[getter]
    fn ended(&self) -> bool {
        self.pump.take().is_some_and(|pump| pump.ended)
    }

    /// The origin of the last item.
    #[getter]
    fn origin(&self) -> PyResult<Origin> {
        Ok(self.pump()?.origin)
    }

    /// Extends `batch` to at most `size` with items that are ready, without waiting for any.
    fn fill(&self, batch: &Bound<'_, PyList>, size: usize) -> PyResult<()> {
        let mut pump = self.pump()?;
        if !pump.chain.as_ref().is_some_and(Segment::is_chain_prompt) {
            return Ok(());
        }
        while batch.len() < size {
            match pump.pull() {
                Ok(item) => batch.append(item)?,
                Err(Pause::Check)
                    if pump.context.budget.is_spent() && !pump.context.is_wanted() =>
                {
                    pump.context.budget.renew();
                }
                Err(Pause::Wait(wait)) => {
                    if let Awaited::Channel(channel) = wait.on {
                        pump.leave(Some(channel));
                    }
                    break;
                }
                Err(pause) => {
                    pump.deferred = Some(pause);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Sends each marker that it meets to these edges, without waiting for its reader's output.
    fn forward_markers(&self, edges: Vec<Py<Edge>>) -> PyResult<()> {
        self.pump()?.forwards_to = edges;
        Ok(())
    }

    /// Has it call the host's `attend` when its reader has come to the end.
    fn report_end(&self) -> PyResult<()> {
        self.pump()?.reports_end = true;
        Ok(())
    }

    /// Lets go of every item. Gives the iterators left unfinished, each with its node, to close.
    fn release(&self, py: Python<'_>) -> Vec<(Object, Object)> {
        let mut unfinished = Vec::new();
        // If it is in use, a thread that the user started still reads it, and finds it halted.
        let Some(mut pump) = self.pump.take().filter(|pump| pump.suspended.is_none()) else {
            return unfinished;
        };
        let (mut chain, _deferred) = (pump.chain.take(), pump.deferred.take());
        drop(pump);
        let mut next = chain.as_mut();
        while let Some(segment) = next {
            if let Some((node, iterator)) = segment.take_iterator() {
                unfinished.push((node.bind(py).clone().into(), iterator));
            }
            next = segment.upstream_mut();
        }
        unfinished
    }

    // While the pump is in use its references go unreported, which only keeps them alive.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        let Some(pump) = self.pump.take() else {
            return Ok(());
        };
        pump.context.host.visit(visit)?;
        let mut edges = pump.forwards_to.iter();
        edges.try_for_each(|edge| visit.call(edge))?;
        if let Some((coroutine, waiting)) = &pump.suspended {
            coroutine.visit(visit)?;
            if let Waiting::Host(channel) = waiting {
                visit_all(channel, visit)?;
            }
        }
        pump.chain
            .as_ref()
            .map_or(Ok(()), |last| last.visit_chain(visit))
    }

    fn __clear__(&self) {
        let held = self
            .pump
            .take()
            .map(|mut pump| (pump.chain.take(), pump.suspended.take()));
        drop(held);
    }
}
