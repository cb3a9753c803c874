//! Feeds that read queues.

use npipeline_core::channel::ReceiveError;
use npipeline_core::inputs::{Inputs, Polled};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::{Awaited, Context, Link, Pause, Pull};
use crate::channel::ChannelBase;
use crate::edge::{Edge, EdgeHandle};
use crate::object::{Object, Traversal, visit_all};
use crate::state::NodeState;

/// The edges into a stage.
pub struct EdgeFeed(Inputs<EdgeHandle, Object>);

impl EdgeFeed {
    pub fn new(edges: impl IntoIterator<Item = (Py<Edge>, usize)>) -> Self {
        Self(Inputs::new(
            edges
                .into_iter()
                .map(|(edge, port)| (EdgeHandle(edge), port)),
        ))
    }

    #[inline(always)]
    pub fn pull(&mut self, context: &mut Context) -> Pull {
        let polled = self.0.poll(context.ports, &context.signal);
        context.port = self.0.port();
        match polled {
            Polled::Item(item) => Ok(item),
            Polled::Marker(marker) => Err(Pause::Marker(marker)),
            Polled::End => Err(Pause::End),
            Polled::Pending => Err(self.wait(context)),
        }
    }

    #[cold]
    fn wait(&self, context: &Context) -> Pause {
        let edges = self.0.awaited(context.ports);
        let edges = edges.map(|edge| edge.0.bind(context.py()).clone().into());
        Pause::wait(Awaited::Input(edges.collect()))
    }

    pub fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.0.channels().try_for_each(|edge| visit.call(&edge.0))?;
        visit_all(self.0.held(), visit)
    }
}

/// A public channel as a source. It takes one item at a time, leaving the rest to other receivers.
pub struct ChannelFeed {
    pub channel: Py<ChannelBase>,
    pub node: Py<NodeState>,
}

impl Link for ChannelFeed {
    fn pull(&mut self, context: &mut Context) -> Pull {
        match self.channel.get().channel.receive(Some(&context.signal)) {
            Ok(item) => {
                self.node.get().items_out.increment();
                Ok(item)
            }
            Err(ReceiveError::Closed) => Err(Pause::End),
            Err(ReceiveError::Empty) => {
                let channel = self.channel.bind(context.py()).clone();
                Err(Pause::wait(Awaited::Channel(channel.into())))
            }
        }
    }

    fn is_prompt(&self) -> bool {
        true
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        visit.call(&self.channel)
    }
}
