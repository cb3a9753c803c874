//! Runs a core operator in a stage: feeds it events, and answers its calls inline.

use std::time::Instant;

use npipeline_core::marker::Marker;
use npipeline_core::operator::{Event, Hook, Operator, Ports, Reply, Step, Ticket};
use pyo3::exceptions::{PyStopAsyncIteration, PyTypeError};
use pyo3::gc::PyVisit;
use pyo3::intern;
use pyo3::prelude::*;

use super::rescue::Rescue;
use super::segment::Segment;
use super::step::unawaited;
use super::{Context, Link, Pause, Pull, run_inline};
use crate::call::{self, Function, Raised, call_method};
use crate::clock;
use crate::object::{Object, Traversal, visit_all};
use crate::state::NodeState;
use crate::stateful::Stateful;

/// Input that never pauses would hide a deadline, so the clock is also read every so many items.
const ITEMS_BETWEEN_CLOCKS: u32 = 256;

pub struct UserFunction {
    pub function: Function,
    pub is_async: bool,
}

/// Whose coroutine the link is suspended in.
enum Awaiting {
    Call(Ticket, Hook),
    /// The error handling for this item.
    Rescue(Object),
}

pub struct OperatorLink<O> {
    operator: O,
    upstream: Segment,
    node: Py<NodeState>,
    functions: Vec<UserFunction>,
    runs_user_code: bool,
    rescue: Option<Rescue>,
    suspended: Option<Awaiting>,
    /// To pass on once the operator has emitted all that came before it.
    marker: Option<Marker>,
    upstream_ended: bool,
    done: bool,
    items_since_clock: u32,
}

impl<O: Operator<Object>> OperatorLink<O> {
    /// `functions` is `None` for an operator that makes no calls at all.
    pub fn new(
        operator: O,
        upstream: Segment,
        node: Py<NodeState>,
        functions: Option<Vec<UserFunction>>,
        rescue: Option<Rescue>,
    ) -> Self {
        Self {
            operator,
            upstream,
            node,
            runs_user_code: functions.is_some(),
            functions: functions.unwrap_or_default(),
            rescue,
            suspended: None,
            marker: None,
            upstream_ended: false,
            done: false,
            items_since_clock: 0,
        }
    }

    #[inline]
    fn now(&self, context: &Context) -> Result<Instant, Pause> {
        clock::now(context.stage.get().manual_clock.as_ref())
            .map_err(|error| Pause::fault(context.py(), &self.node, error))
    }

    fn now_if_due(
        &self,
        until: Option<Instant>,
        context: &Context,
    ) -> Result<Option<Instant>, Pause> {
        let Some(until) = until else {
            return Ok(None);
        };
        Ok(Some(self.now(context)?).filter(|now| *now >= until))
    }

    #[inline(always)]
    fn feed(
        &mut self,
        ports: Ports,
        until: Option<Instant>,
        context: &mut Context,
    ) -> Result<(), Pause> {
        // A reply is for the upstream, which must be pulled before anything else can suspend.
        if until.is_some() && context.reply.is_none() {
            self.items_since_clock = (self.items_since_clock + 1) % ITEMS_BETWEEN_CLOCKS;
            if self.items_since_clock == 0
                && let Some(now) = self.now_if_due(until, context)?
            {
                self.operator.accept(context.port, Event::Time(now));
                return Ok(());
            }
        }
        context.ports = ports;
        match self.upstream.pull(context) {
            Ok(item) => self.operator.accept(context.port, Event::Item(item)),
            Err(pause) => {
                let event = self.event_of(pause, until, context)?;
                self.operator.accept(context.port, event);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn event_of(
        &mut self,
        pause: Pause,
        until: Option<Instant>,
        context: &Context,
    ) -> Result<Event<Object>, Pause> {
        match pause {
            Pause::End => {
                self.upstream_ended = true;
                Ok(Event::End)
            }
            Pause::Marker(marker) => {
                let is_passed =
                    !O::STARTS_ORIGIN || matches!(marker, Marker::Barrier(_) | Marker::Hold);
                self.marker = is_passed.then_some(marker);
                Ok(Event::Marker(marker))
            }
            Pause::Wait(mut wait) => match self.now_if_due(until, context)? {
                Some(now) => Ok(Event::Time(now)),
                None => {
                    wait.until = wait.until.into_iter().chain(until).min();
                    Err(Pause::Wait(wait))
                }
            },
            pause => Err(pause),
        }
    }

    #[inline(always)]
    fn call(&self, hook: Hook, value: &Object, context: &Context) -> Result<Reply<Object>, Pause> {
        let result = match hook {
            Hook::Apply(index) | Hook::Spread(index) | Hook::Test(index) => {
                let UserFunction { function, is_async } = &self.functions[index];
                let called = match hook {
                    Hook::Spread(_) => spread(function, value),
                    _ => function.call(value),
                };
                match called {
                    result if *is_async => {
                        run_inline(result.and_then(call::start_awaiting))?.map_err(PyErr::from)
                    }
                    Ok(result) if result.is_coroutine() => {
                        return Err(Pause::fault(context.py(), &self.node, unawaited(&result)));
                    }
                    result => result.map_err(PyErr::from),
                }
            }
            Hook::Iterate if !context.is_task && is_async_only(value) => {
                return Err(Pause::fault(context.py(), &self.node, unreadable()));
            }
            Hook::Iterate => {
                let is_async = context.is_task && call::is_async_iterable(value);
                call::iterate(value, is_async).map_err(PyErr::from)
            }
            Hook::Advance => {
                let is_async = context.is_task && call::is_async_iterator(value);
                let element = if is_async {
                    run_inline(call::anext(value))?.ok()
                } else {
                    call::next(value)
                };
                match element {
                    Some(element) => Ok(element),
                    None => match call::iteration_error(is_async, value.py()) {
                        Some(error) => Err(error),
                        None => return Ok(Reply::Exhausted),
                    },
                }
            }
        };
        Ok(reply(hook, result, context.py()))
    }

    #[cold]
    fn reject(
        &mut self,
        item: Object,
        error: Object,
        has_emitted: bool,
        context: &Context,
    ) -> Result<(), Pause> {
        let Some(rescue) = &self.rescue else {
            let py = context.py();
            return Err(Pause::fault(py, &self.node, error.into_error(py)));
        };
        match rescue.ask(&item, error, has_emitted) {
            Ok(answer) => self.obey(answer, item, context),
            Err(suspension) => {
                self.suspended = Some(Awaiting::Rescue(item));
                Err(suspension)
            }
        }
    }

    fn obey(
        &mut self,
        answer: PyResult<Object>,
        item: Object,
        context: &Context,
    ) -> Result<(), Pause> {
        let py = context.py();
        if Rescue::verdict(answer, py).map_err(|error| Pause::fault(py, &self.node, error))? {
            self.operator.accept(context.port, Event::Item(item));
        }
        Ok(())
    }

    #[inline(never)]
    fn resume(&mut self, awaiting: Awaiting, context: &mut Context) -> Result<(), Pause> {
        let (result, py) = (context.take_reply(), context.py());
        let (ticket, answer) = match (awaiting, result) {
            (Awaiting::Rescue(item), answer) => return self.obey(answer, item, context),
            (Awaiting::Call(ticket, Hook::Advance), Err(end))
                if end.is_instance_of::<PyStopAsyncIteration>(py) =>
            {
                (ticket, Reply::Exhausted)
            }
            (Awaiting::Call(ticket, hook), result) => (ticket, reply(hook, result, py)),
        };
        self.operator.accept(0, Event::Reply(ticket, answer));
        Ok(())
    }

    #[inline(always)]
    fn advance(&mut self, context: &mut Context) -> Pull {
        if let Some(awaiting) = self.suspended.take() {
            self.resume(awaiting, context)?;
        }
        loop {
            let event = match self.operator.next() {
                Step::Emit(port, item) => {
                    self.node.get().items_out.increment();
                    context.port = port;
                    return Ok(item);
                }
                Step::Wait { ports, until } => match self.marker.take() {
                    Some(marker) => return Err(Pause::Marker(marker)),
                    None => {
                        self.feed(ports, until, context)?;
                        continue;
                    }
                },
                Step::Call(ticket, hook, value) => match self.call(hook, &value, context) {
                    Ok(answer) => Event::Reply(ticket, answer),
                    Err(pause) => {
                        if matches!(pause, Pause::Suspend(_)) {
                            self.suspended = Some(Awaiting::Call(ticket, hook));
                        }
                        return Err(pause);
                    }
                },
                Step::Mark(marker) => return Err(Pause::Marker(marker)),
                Step::Clock => Event::Time(self.now(context)?),
                Step::Fail(error) => {
                    let py = context.py();
                    return Err(Pause::fault(py, &self.node, error.into_error(py)));
                }
                Step::Reject {
                    item,
                    error,
                    has_emitted,
                } => {
                    self.reject(item, error, has_emitted, context)?;
                    continue;
                }
                Step::Done => return Err(self.finish(context)),
            };
            self.operator.accept(context.port, event);
        }
    }

    #[cold]
    fn finish(&mut self, context: &mut Context) -> Pause {
        if let Some(marker) = self.marker.take() {
            return Pause::Marker(marker);
        }
        if !std::mem::replace(&mut self.done, true) && !self.upstream_ended {
            let py = context.py();
            if let Err(error) = call_method(
                &context.host.bind(),
                intern!(py, "stopped_reading"),
                (&self.node,),
            ) {
                return Pause::fault(py, &self.node, error);
            }
        }
        context.port = 0;
        Pause::End
    }
}

#[inline]
fn spread(function: &Function, pair: &Object) -> Result<Object, Raised> {
    let parts = pair.bind().extract::<(Object, Object)>();
    let (first, second) = parts.map_err(|error| Raised::by(error, pair.py()))?;
    function.call_with(&first, &second)
}

fn is_async_only(iterable: &Object) -> bool {
    call::is_async_iterable(iterable) && !call::is_iterable(iterable)
}

/// The error for a `def` that gave an async iterable.
#[cold]
fn unreadable() -> PyErr {
    PyTypeError::new_err(
        "a plain function gave an async iterable. Pass the async generator function itself to \
         flat_map, a functools.partial of it, or an `async def` that returns the iterable",
    )
}

/// Raises the error for a result that a thread would have to await, or to read by `async for`.
#[pyfunction]
pub fn refuse_async(result: Object, is_iterated: bool) -> PyResult<()> {
    match result {
        _ if result.is_coroutine() => Err(unawaited(&result)),
        _ if is_iterated && is_async_only(&result) => Err(unreadable()),
        _ => Ok(()),
    }
}

#[inline(always)]
fn reply(hook: Hook, result: PyResult<Object>, py: Python<'_>) -> Reply<Object> {
    match (hook, result) {
        (Hook::Test(_), Ok(result)) => {
            call::is_true(&result).map_or_else(|raised| failed(raised.into(), py), Reply::Truth)
        }
        (_, Ok(value)) => Reply::Value(value),
        (_, Err(error)) => failed(error, py),
    }
}

#[cold]
fn failed(error: PyErr, py: Python<'_>) -> Reply<Object> {
    Reply::Failed(Object::from_error(py, error))
}

impl<O: Operator<Object> + Stateful + Send + Sync> Link for OperatorLink<O> {
    fn pull(&mut self, context: &mut Context) -> Pull {
        self.node.get().operating.set(true);
        let pulled = self.advance(context);
        let node = self.node.get();
        node.operating.set(matches!(pulled, Err(Pause::Suspend(_))));
        if let Some(watermark) = self.operator.watermark() {
            node.watermark.set(watermark);
        }
        pulled
    }

    fn upstream(&self) -> Option<&Segment> {
        Some(&self.upstream)
    }

    fn upstream_mut(&mut self) -> Option<&mut Segment> {
        Some(&mut self.upstream)
    }

    fn is_prompt(&self) -> bool {
        !self.runs_user_code
    }

    fn take_iterator(&mut self) -> Option<(&Py<NodeState>, Object)> {
        Some((&self.node, self.operator.take_iterator()?))
    }

    fn operator(&mut self) -> Option<(&Py<NodeState>, &mut dyn Stateful)> {
        Some((&self.node, &mut self.operator))
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.operator.visit(visit)?;
        self.functions
            .iter()
            .try_for_each(|user| user.function.visit(visit))?;
        if let Some(rescue) = &self.rescue {
            rescue.visit(visit)?;
        }
        if let Some(Awaiting::Rescue(item)) = &self.suspended {
            item.visit(visit)?;
        }
        visit_all(self.operator.held(), visit)
    }
}
