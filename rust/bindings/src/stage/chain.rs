//! Builds a stage from Python, a node at a time.

use std::time::Duration;

use npipeline_core::operator::Operator;
use npipeline_core::operators::{Batch, Concat, Flatten, Route, Take};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::driver::Driver;
use super::operator::{OperatorLink, UserFunction};
use super::queues::{ChannelFeed, EdgeFeed};
use super::segment::{Action, Counts, Effect, Feed, Segment, Step};
use super::source::{Relayed, SourceFeed};
use super::split::Split;
use crate::call::Function;
use crate::channel::ChannelBase;
use crate::copier::{Copier, RecordCopier};
use crate::edge::Edge;
use crate::object::{Object, Traversal};
use crate::state::NodeState;

type Node = Py<NodeState>;

/// Fused nodes under construction. A driver takes them over.
#[pyclass(module = "npipeline._core")]
pub struct Chain(Option<Segment>);

fn taken() -> PyErr {
    PyRuntimeError::new_err("a driver has taken this chain")
}

impl Chain {
    fn starting(feed: Feed) -> Self {
        Self(Some(Segment::new(feed)))
    }

    pub(super) fn finish(&mut self) -> PyResult<Segment> {
        self.0.take().ok_or_else(taken)
    }

    fn step(&mut self, node: Node, action: Action, counts: Counts) -> PyResult<()> {
        let steps = &mut self.0.as_mut().ok_or_else(taken)?.steps;
        steps.push(Step {
            action,
            node,
            counts,
        });
        Ok(())
    }

    fn operate(
        &mut self,
        node: Node,
        operator: impl Operator<Object> + Send + Sync + 'static,
        functions: Option<Vec<UserFunction>>,
    ) -> PyResult<()> {
        let link = OperatorLink::new(operator, self.finish()?, node, functions);
        *self = Self::starting(Feed::Link(Box::new(link)));
        Ok(())
    }
}

/// An operator counts only what it emits. `enter`, or an `expand` call, counts what it is given.
#[pymethods]
impl Chain {
    /// Reads edges, each with the port that it feeds.
    #[staticmethod]
    fn from_edges(edges: Vec<(Py<Edge>, usize)>) -> Self {
        Self::starting(Feed::Edges(EdgeFeed::new(edges)))
    }

    #[staticmethod]
    fn from_channel(node: Node, channel: Py<ChannelBase>) -> Self {
        Self::starting(Feed::Link(Box::new(ChannelFeed { channel, node })))
    }

    /// Reads the `streams` streams that `opener` gives, and then its `None`.
    #[staticmethod]
    fn from_streams(node: Node, opener: Object, streams: u32) -> Self {
        Self::starting(Feed::Source(SourceFeed::new(node, opener, streams)))
    }

    /// Passes on the markers that `driver` meets, ahead of this chain's next item.
    fn relay(&mut self, driver: &Driver) -> PyResult<()> {
        let link = Relayed {
            generator: self.finish()?,
            relay: driver.relay_markers()?,
            held: None,
        };
        *self = Self::starting(Feed::Link(Box::new(link)));
        Ok(())
    }

    fn call(
        &mut self,
        node: Node,
        effect: &str,
        function: Object,
        context: Option<Object>,
        is_async: bool,
    ) -> PyResult<()> {
        let (effect, counts) = match effect {
            "map" => (Effect::Replace, Counts::Both),
            "expand" => (Effect::Replace, Counts::In),
            "filter" => (Effect::Test, Counts::Both),
            "for_each" => (Effect::Consume, Counts::In),
            other => return Err(PyValueError::new_err(format!("no effect {other:?}"))),
        };
        let function = Function::new(function, context)?;
        let action = match effect {
            _ if is_async => Action::Await(function, effect),
            Effect::Replace => Action::Map(function),
            Effect::Test => Action::Filter(function),
            Effect::Consume => Action::Drop(Some(function)),
        };
        self.step(node, action, counts)
    }

    /// Counts items into a node.
    fn enter(&mut self, node: Node) -> PyResult<()> {
        self.step(node, Action::Pass, Counts::In)
    }

    /// Counts items into a node and out of it.
    fn pass_through(&mut self, node: Node) -> PyResult<()> {
        self.step(node, Action::Pass, Counts::Both)
    }

    fn discard(&mut self, node: Node) -> PyResult<()> {
        self.step(node, Action::Drop(None), Counts::In)
    }

    fn take(&mut self, node: Node, count: u64) -> PyResult<()> {
        self.operate(node, Take::new(count), None)
    }

    fn batch(&mut self, node: Node, size: usize, timeout: Option<f64>) -> PyResult<()> {
        // A timeout of centuries is none, and would overflow an `Instant`.
        let timeout = timeout
            .filter(|seconds| *seconds < 1e9)
            .map(Duration::from_secs_f64);
        self.operate(node, Batch::new(size, timeout), None)
    }

    fn concat(&mut self, node: Node, ports: usize) -> PyResult<()> {
        self.operate(node, Concat::new(ports), None)
    }

    fn flatten(&mut self, node: Node) -> PyResult<()> {
        self.operate(node, Flatten::default(), Some(Vec::new()))
    }

    /// Takes each predicate with whether it is async.
    fn route(&mut self, node: Node, predicates: Vec<(Object, bool)>) -> PyResult<()> {
        let route = Route::new(predicates.len());
        let functions = predicates.into_iter().map(|(function, is_async)| {
            Function::new(function, None).map(|function| UserFunction { function, is_async })
        });
        self.operate(node, route, Some(functions.collect::<PyResult<_>>()?))
    }

    /// Sends each item to the edges of its port. Where it goes more than one way, each gets what
    /// `copy` returns, or else a copy made as `how_to_copy` says for its type.
    fn split(
        &mut self,
        node: Node,
        ports: Vec<Vec<Py<Edge>>>,
        passes_on: bool,
        copy: Option<Object>,
        how_to_copy: Option<Object>,
    ) -> PyResult<()> {
        let copier = match copy {
            Some(copy) => Some(Copier::Custom(Function::new(copy, None)?)),
            None => how_to_copy.map(|planner| Copier::Records(RecordCopier::new(planner))),
        };
        let split = Split {
            upstream: self.finish()?,
            node,
            ports,
            copier,
            passes_on,
            blocked: None,
        };
        *self = Self::starting(Feed::Link(Box::new(split)));
        Ok(())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.0
            .as_ref()
            .map_or(Ok(()), |last| last.visit_chain(visit))
    }

    fn __clear__(&mut self) {
        self.0 = None;
    }
}
