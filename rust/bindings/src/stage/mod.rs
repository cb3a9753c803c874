//! A stage: fused nodes, each pulling from the one before.
//!
//! A [`segment::Segment`] is a feed and the plain steps after it. A feed is a source, a queue, or
//! a [`Link`] that wraps the segment before it. None of them waits or awaits. They return a
//! [`Pause`], keep their place, and are pulled again; only the two drivers act on a pause.

mod chain;
mod driver;
mod list_reader;
mod operator;
mod outputs;
mod pairing;
mod pool;
mod queues;
mod read;
mod relayed;
mod rescue;
mod segment;
mod source;
mod split;
mod step;
mod task_driver;
mod thread_driver;
mod unpacker;

use std::sync::Arc;
use std::time::Instant;

use npipeline_core::budget::Budget;
use npipeline_core::marker::Marker;
use npipeline_core::operator::Ports;
use npipeline_core::signal::Signal;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

pub use chain::Chain;
pub use driver::Driver;
pub use operator::refuse_async;
pub use pool::{Pool, Seat};
pub use read::Read;
pub use step::unawaited;
pub use task_driver::TaskDriver;
pub use thread_driver::ThreadDriver;

use crate::call::{self, Raised, Sent};
use crate::object::{Object, Traversal};
use crate::state::{NodeState, StageState};
use crate::stateful::Stateful;

type Pull = Result<Object, Pause>;

/// Why a pull gave no item.
#[repr(usize)]
enum Pause {
    End,
    Marker(Marker),
    /// The stage was halted, or its budget is spent.
    Check,
    /// A source that was summoned is at a safe point, which may be between two of its streams.
    SafePoint {
        is_between: bool,
    },
    Wait(Box<Wait>),
    /// A user's coroutine suspended. Its result comes back in [`Context::reply`].
    Suspend(Box<Suspension>),
    Fault(Box<Fault>),
}

struct Wait {
    on: Awaited,
    until: Option<Instant>,
}

enum Awaited {
    /// An item on any of these edges.
    Input(Vec<Object>),
    /// Room on this edge.
    Room(Object),
    /// An item on a public channel.
    Channel(Object),
    /// The stage's own workers.
    Workers,
}

struct Suspension {
    coroutine: Object,
    yielded: Object,
}

struct Fault {
    node: Object,
    position: u64,
    error: PyErr,
}

impl Pause {
    #[cold]
    fn wait(on: Awaited) -> Self {
        Self::Wait(Box::new(Wait { on, until: None }))
    }

    /// Blames a node for the item that it has just been given.
    #[cold]
    fn fault(py: Python<'_>, node: &Py<NodeState>, error: impl Into<PyErr>) -> Self {
        Self::fault_at(py, node, node.get().items_in.get(), error.into())
    }

    #[cold]
    fn fault_at(py: Python<'_>, node: &Py<NodeState>, position: u64, error: PyErr) -> Self {
        let node = node.bind(py).clone().into();
        Self::Fault(Box::new(Fault {
            node,
            position,
            error,
        }))
    }
}

/// What the parts of one driver's chain share.
struct Context {
    /// The Python `Stage`, which decides all that is not per item.
    host: Object,
    stage: Py<StageState>,
    signal: Arc<Signal>,
    budget: Budget,
    is_task: bool,
    /// The inputs that the pulling operator wants.
    ports: Ports,
    /// The port that the last item, or end, came by.
    port: usize,
    reply: Option<PyResult<Object>>,
}

impl Context {
    fn new(host: Object, stage: Py<StageState>, signal: Arc<Signal>, is_task: bool) -> Self {
        Self {
            host,
            stage,
            signal,
            budget: Budget::default(),
            is_task,
            ports: Ports::All,
            port: 0,
            reply: None,
        }
    }

    #[inline(always)]
    fn py(&self) -> Python<'_> {
        self.host.py()
    }

    #[inline(always)]
    fn is_halted(&self) -> bool {
        self.stage.get().halted.get()
    }

    /// Whether the driver has something to do, apart from letting others run.
    fn is_wanted(&self) -> bool {
        self.is_halted() || self.stage.get().has_errand.get()
    }

    /// The result of the coroutine that the caller was suspended on.
    fn take_reply(&mut self) -> PyResult<Object> {
        self.reply
            .take()
            .expect("a driver replies before it pulls again")
    }
}

/// Steps a coroutine inline. The outer error is a real suspension, the inner one its exception.
#[inline(always)]
fn run_inline(coroutine: Result<Object, Raised>) -> Result<Result<Object, Raised>, Pause> {
    let Ok(coroutine) = coroutine else {
        return Ok(Err(Raised));
    };
    match call::send(&coroutine, None) {
        Ok(Sent::Returned(value)) => Ok(Ok(value)),
        Ok(Sent::Yielded(yielded)) => {
            Err(Pause::Suspend(Box::new(Suspension { coroutine, yielded })))
        }
        Err(raised) => Ok(Err(raised)),
    }
}

/// A feed that is not worth inlining into its segment.
trait Link: Send + Sync {
    fn pull(&mut self, context: &mut Context) -> Pull;

    fn upstream(&self) -> Option<&segment::Segment> {
        None
    }

    /// The upstream in which unfinished iterators may be found.
    fn upstream_mut(&mut self) -> Option<&mut segment::Segment> {
        None
    }

    /// Whether a pull is sure to run no user code, apart from its upstream's.
    fn is_prompt(&self) -> bool;

    /// Gives up an unfinished iterator, with the node that it belongs to.
    fn take_iterator(&mut self) -> Option<(&Py<NodeState>, Object)> {
        None
    }

    /// Its node and its operator, if it is one.
    fn operator(&mut self) -> Option<(&Py<NodeState>, &mut dyn Stateful)> {
        None
    }

    /// Visits what the link owns, apart from its upstream.
    fn visit(&self, visit: PyVisit<'_>) -> Traversal;
}
