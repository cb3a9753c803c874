//! Runs a core operator in a stage: feeds it events, and answers its calls inline.

use std::time::Instant;

use npipeline_core::marker::Marker;
use npipeline_core::operator::{Event, Hook, Operator, Ports, Reply, Step, Ticket};
use pyo3::exceptions::{PyStopAsyncIteration, PyTypeError};
use pyo3::gc::PyVisit;
use pyo3::intern;
use pyo3::prelude::*;

use super::segment::{Segment, unawaited};
use super::{Context, Link, Pause, Pull, run_inline};
use crate::call::{self, Function, Raised, call_method};
use crate::object::{Object, Traversal, visit_all};
use crate::state::NodeState;

/// Input that never pauses would hide a deadline, so the clock is also read every so many items.
const ITEMS_BETWEEN_CLOCKS: u32 = 256;

pub struct UserFunction {
    pub function: Function,
    pub is_async: bool,
}

pub struct OperatorLink<O> {
    operator: O,
    upstream: Segment,
    node: Py<NodeState>,
    functions: Vec<UserFunction>,
    runs_user_code: bool,
    suspended: Option<(Ticket, Hook)>,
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
    ) -> Self {
        Self {
            operator,
            upstream,
            node,
            runs_user_code: functions.is_some(),
            functions: functions.unwrap_or_default(),
            suspended: None,
            marker: None,
            upstream_ended: false,
            done: false,
            items_since_clock: 0,
        }
    }

    #[inline(always)]
    fn next_event(
        &mut self,
        ports: Ports,
        until: Option<Instant>,
        context: &mut Context,
    ) -> Result<Event<Object>, Pause> {
        let is_due = || until.filter(|until| *until <= Instant::now());
        // A reply is for the upstream, which must be pulled before anything else can suspend.
        if until.is_some() && context.reply.is_none() {
            self.items_since_clock = (self.items_since_clock + 1) % ITEMS_BETWEEN_CLOCKS;
            if self.items_since_clock == 0
                && let Some(now) = is_due()
            {
                return Ok(Event::Time(now));
            }
        }
        context.ports = ports;
        match self.upstream.pull(context) {
            Ok(item) => Ok(Event::Item(item)),
            Err(Pause::End) => {
                self.upstream_ended = true;
                Ok(Event::End)
            }
            Err(Pause::Marker(marker)) => {
                self.marker = Some(marker);
                Ok(Event::Marker(marker))
            }
            Err(Pause::Wait(mut wait)) => match is_due() {
                Some(now) => Ok(Event::Time(now)),
                None => {
                    wait.until = wait.until.into_iter().chain(until).min();
                    Err(Pause::Wait(wait))
                }
            },
            Err(pause) => Err(pause),
        }
    }

    #[inline(always)]
    fn call(&self, hook: Hook, value: &Object, context: &Context) -> Result<Reply<Object>, Pause> {
        let result = match hook {
            Hook::Test(index) => {
                let UserFunction { function, is_async } = &self.functions[index];
                match function.call(value) {
                    result if *is_async => {
                        run_inline(result.and_then(call::start_awaiting))?.map_err(PyErr::from)
                    }
                    Ok(result) if result.is_coroutine() => Err(unawaited(&result)),
                    result => result.map_err(PyErr::from),
                }
            }
            Hook::Iterate => iterate(value, context.is_task),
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

fn iterate(iterable: &Object, is_task: bool) -> PyResult<Object> {
    let is_async = call::is_async_iterable(iterable);
    if is_async && !is_task && !call::is_iterable(iterable) {
        return Err(PyTypeError::new_err(
            "a plain function gave an async iterable. Pass the async generator function itself \
             to flat_map, a functools.partial of it, or an `async def` that returns the iterable",
        ));
    }
    call::iterate(iterable, is_async && is_task).map_err(|raised: Raised| raised.into())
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

impl<O: Operator<Object> + Send + Sync> Link for OperatorLink<O> {
    fn pull(&mut self, context: &mut Context) -> Pull {
        if let Some((ticket, hook)) = self.suspended.take() {
            let answer = match (context.take_reply(), context.py()) {
                (Err(end), py)
                    if hook == Hook::Advance && end.is_instance_of::<PyStopAsyncIteration>(py) =>
                {
                    Reply::Exhausted
                }
                (result, py) => reply(hook, result, py),
            };
            self.operator.accept(0, Event::Reply(ticket, answer));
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
                    None => self.next_event(ports, until, context)?,
                },
                Step::Call(ticket, hook, value) => match self.call(hook, &value, context) {
                    Ok(answer) => Event::Reply(ticket, answer),
                    Err(suspension) => {
                        self.suspended = Some((ticket, hook));
                        return Err(suspension);
                    }
                },
                Step::Clock => Event::Time(Instant::now()),
                Step::Reject { error, .. } => {
                    return Err(Pause::fault(
                        context.py(),
                        &self.node,
                        error.into_error(context.py()),
                    ));
                }
                Step::Done => return Err(self.finish(context)),
            };
            self.operator.accept(context.port, event);
        }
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

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.functions
            .iter()
            .try_for_each(|user| user.function.visit(visit))?;
        visit_all(self.operator.held(), visit)
    }
}
