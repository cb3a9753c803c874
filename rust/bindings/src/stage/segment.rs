//! The tight loop: a feed, and the plain maps and filters after it.

use pyo3::exceptions::PyTypeError;
use pyo3::gc::PyVisit;
use pyo3::intern;
use pyo3::prelude::*;

use super::queues::EdgeFeed;
use super::source::SourceFeed;
use super::{Context, Link, Pause, Pull, run_inline};
use crate::call::{self, Function, call_method};
use crate::object::{Object, Traversal};
use crate::state::NodeState;

pub enum Feed {
    Source(SourceFeed),
    Edges(EdgeFeed),
    Link(Box<dyn Link>),
}

/// What a step does with its function's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Replace,
    Test,
    Consume,
}

/// Which of a node's counts a step keeps. A node that is more than one step shares them out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counts {
    In,
    Both,
}

pub enum Action {
    Map(Function),
    Filter(Function),
    Await(Function, Effect),
    Pass,
    /// Ends the item's way, perhaps in a call.
    Drop(Option<Function>),
}

pub struct Step {
    pub action: Action,
    pub node: Py<NodeState>,
    pub counts: Counts,
}

impl Step {
    #[inline(always)]
    fn call(&self, function: &Function, item: &Object) -> Result<Object, Pause> {
        match function.call(item) {
            Ok(result) if !result.is_coroutine() => Ok(result),
            Ok(coroutine) => Err(Pause::fault(item.py(), &self.node, unawaited(&coroutine))),
            Err(raised) => Err(Pause::fault(item.py(), &self.node, raised)),
        }
    }

    /// Gives the item to pass on, if any.
    #[inline(always)]
    fn conclude(
        &self,
        effect: Effect,
        result: Object,
        item: Object,
        py: Python<'_>,
    ) -> Result<Option<Object>, Pause> {
        match effect {
            Effect::Replace => Ok(Some(result)),
            Effect::Test => match call::is_true(&result) {
                Ok(keep) => Ok(keep.then_some(item)),
                Err(raised) => Err(Pause::fault(py, &self.node, raised)),
            },
            Effect::Consume => Ok(None),
        }
    }

    #[inline(always)]
    fn count_out(&self) {
        if self.counts == Counts::Both {
            self.node.get().items_out.increment();
        }
    }
}

/// The error for a `def` that gave a coroutine, which is closed so that it does not warn too.
#[cold]
pub fn unawaited(coroutine: &Object) -> PyErr {
    let closed = call_method(&coroutine.bind(), intern!(coroutine.py(), "close"), ());
    closed.err().unwrap_or_else(|| {
        PyTypeError::new_err(
            "a plain function returned a coroutine, which nothing would await. Pass the async \
             function itself, a functools.partial of it, or an `async def` that awaits it",
        )
    })
}

pub struct Segment {
    feed: Feed,
    pub steps: Vec<Step>,
    /// The step whose coroutine is suspended, and its item.
    suspended: Option<(usize, Effect, Object)>,
}

impl Segment {
    pub fn new(feed: Feed) -> Self {
        Self {
            feed,
            steps: Vec::new(),
            suspended: None,
        }
    }

    #[inline(always)]
    pub fn pull(&mut self, context: &mut Context) -> Pull {
        if self.suspended.is_some()
            && let Some(item) = self.resume(context)?
        {
            return Ok(item);
        }
        loop {
            // A reply is on its way to the feed, and may be an error that must not be lost.
            if (context.budget.is_spent() || context.is_halted()) && context.reply.is_none() {
                return Err(Pause::Check);
            }
            let item = match &mut self.feed {
                Feed::Source(source) => source.pull(context)?,
                Feed::Edges(edges) => edges.pull(context)?,
                Feed::Link(link) => link.pull(context)?,
            };
            context.budget.spend();
            if let Some(item) = self.apply(0, item, context.py())? {
                return Ok(item);
            }
        }
    }

    #[inline(always)]
    fn apply(
        &mut self,
        first: usize,
        mut item: Object,
        py: Python<'_>,
    ) -> Result<Option<Object>, Pause> {
        let mut steps = self.steps[first..].iter();
        while let Some(step) = steps.next() {
            step.node.get().items_in.increment();
            // Each arm is its own copy of `conclude`, with the effect known.
            let next = match step.action {
                Action::Map(ref function) => {
                    step.conclude(Effect::Replace, step.call(function, &item)?, item, py)?
                }
                Action::Filter(ref function) => {
                    step.conclude(Effect::Test, step.call(function, &item)?, item, py)?
                }
                Action::Pass => Some(item),
                Action::Drop(ref function) => {
                    if let Some(function) = function {
                        step.call(function, &item)?;
                    }
                    None
                }
                Action::Await(ref function, effect) => {
                    match run_inline(function.call(&item).and_then(call::start_awaiting)) {
                        Ok(Ok(result)) => step.conclude(effect, result, item, py)?,
                        Ok(Err(raised)) => return Err(Pause::fault(py, &step.node, raised)),
                        Err(suspension) => {
                            self.suspended =
                                Some((self.steps.len() - steps.len() - 1, effect, item));
                            return Err(suspension);
                        }
                    }
                }
            };
            let Some(next) = next else {
                return Ok(None);
            };
            item = next;
            step.count_out();
        }
        Ok(Some(item))
    }

    #[inline(never)]
    fn resume(&mut self, context: &mut Context) -> Result<Option<Object>, Pause> {
        let Some((index, effect, item)) = self.suspended.take() else {
            return Ok(None);
        };
        let (reply, py, step) = (context.take_reply(), context.py(), &self.steps[index]);
        let result = reply.map_err(|error| Pause::fault(py, &step.node, error))?;
        let Some(item) = step.conclude(effect, result, item, py)? else {
            return Ok(None);
        };
        step.count_out();
        self.apply(index + 1, item, py)
    }

    /// This segment and those before it, last first.
    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |segment| match &segment.feed {
            Feed::Link(link) => link.upstream(),
            Feed::Source(_) | Feed::Edges(_) => None,
        })
    }

    pub fn upstream_mut(&mut self) -> Option<&mut Self> {
        match &mut self.feed {
            Feed::Link(link) => link.upstream_mut(),
            Feed::Source(_) | Feed::Edges(_) => None,
        }
    }

    /// Whether a pull is sure to come back at once, because it runs no user code.
    pub fn is_chain_prompt(&self) -> bool {
        self.chain().all(Self::is_prompt)
    }

    fn is_prompt(&self) -> bool {
        let is_plain = |step: &Step| matches!(step.action, Action::Pass | Action::Drop(None));
        self.steps.iter().all(is_plain)
            && match &self.feed {
                Feed::Source(source) => source.is_prompt(),
                Feed::Edges(_) => true,
                Feed::Link(link) => link.is_prompt(),
            }
    }

    pub fn take_iterator(&mut self) -> Option<(&Py<NodeState>, Object)> {
        match &mut self.feed {
            Feed::Link(link) => link.take_iterator(),
            Feed::Source(_) | Feed::Edges(_) => None,
        }
    }

    pub fn visit_chain(&self, visit: PyVisit<'_>) -> Traversal {
        self.chain().try_for_each(|segment| segment.visit(visit))
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        match &self.feed {
            Feed::Source(source) => source.visit(visit)?,
            Feed::Edges(edges) => edges.visit(visit)?,
            Feed::Link(link) => link.visit(visit)?,
        }
        for step in &self.steps {
            if let Action::Map(function)
            | Action::Filter(function)
            | Action::Await(function, _)
            | Action::Drop(Some(function)) = &step.action
            {
                function.visit(visit)?;
            }
        }
        self.suspended
            .as_ref()
            .map_or(Ok(()), |(.., item)| item.visit(visit))
    }
}
