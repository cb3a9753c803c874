//! The edges that leave a node, and the copying for them.

use npipeline_core::channel::SendError;
use npipeline_core::marker::Marker;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::{Awaited, Context, Pause, Pull};
use crate::call::Function;
use crate::copier::{Copier, RecordCopier};
use crate::edge::Edge;
use crate::exclusive::ObjectChannel;
use crate::object::{Object, Traversal};
use crate::state::NodeState;

/// An item that found an edge full.
struct Delivery {
    port: usize,
    edge: usize,
    /// Kept while more copies are to be made of it.
    original: Option<Object>,
    copy: Object,
}

/// The edges of each port. Where an item goes more than one way, each gets what the first function
/// returns, or else a copy made as the second says for its type.
pub type Wiring = (Vec<Vec<Py<Edge>>>, Option<Object>, Option<Object>);

pub struct Outputs {
    node: Py<NodeState>,
    pub ports: Vec<Vec<Py<Edge>>>,
    copier: Option<Copier>,
    blocked: Option<Delivery>,
}

impl Outputs {
    pub fn new(node: Py<NodeState>, (ports, copy, how_to_copy): Wiring) -> PyResult<Self> {
        let copier = match copy {
            Some(copy) => Some(Copier::Custom(Function::new(copy, None)?)),
            None => how_to_copy.map(|planner| Copier::Records(RecordCopier::new(planner))),
        };
        Ok(Self {
            node,
            ports,
            copier,
            blocked: None,
        })
    }

    #[inline(always)]
    pub fn copy(&mut self, item: &Object) -> Pull {
        match &mut self.copier {
            Some(copier) => copier
                .copy(item)
                .map_err(|error| Pause::fault(item.py(), &self.node, error)),
            None => Ok(item.clone()),
        }
    }

    /// Gives the item back if the edge is full. A closed edge's branch has stopped, and needs none.
    #[inline(always)]
    fn send(&self, port: usize, edge: usize, item: Object, context: &Context) -> Option<Object> {
        let edge = self.ports[port][edge].get();
        let weight = edge.weigh(&item);
        match edge.channel.send(item, weight, Some(&context.signal)) {
            Err(SendError::Full(item)) => Some(item),
            Ok(()) | Err(SendError::Closed(_)) => None,
        }
    }

    #[cold]
    fn block(&mut self, delivery: Delivery, context: &Context) -> Pause {
        let edge = self.ports[delivery.port][delivery.edge]
            .bind(context.py())
            .clone();
        self.blocked = Some(delivery);
        Pause::wait(Awaited::Room(edge.into()))
    }

    /// Sends an item out of a port. After a wait, [`Self::retry`] must come first.
    #[inline(always)]
    pub fn deliver(&mut self, port: usize, item: Object, context: &Context) -> Result<(), Pause> {
        if self.ports[port].len() != 1 {
            return self.fan_out(port, 0, item, context).map(drop);
        }
        let Some(copy) = self.send(port, 0, item, context) else {
            return Ok(());
        };
        let delivery = Delivery {
            port,
            edge: 0,
            original: None,
            copy,
        };
        Err(self.block(delivery, context))
    }

    /// No branch gets the original, so it stays as it came while the copies are made.
    #[inline(always)]
    pub fn fan_out(
        &mut self,
        port: usize,
        first: usize,
        original: Object,
        context: &Context,
    ) -> Pull {
        for edge in first..self.ports[port].len() {
            let copy = self.copy(&original)?;
            if let Some(copy) = self.send(port, edge, copy, context) {
                let delivery = Delivery {
                    port,
                    edge,
                    original: Some(original),
                    copy,
                };
                return Err(self.block(delivery, context));
            }
        }
        Ok(original)
    }

    /// Finishes a delivery that had to wait. Gives the original, if it was fanned out.
    #[inline(always)]
    pub fn retry(&mut self, context: &Context) -> Result<Option<Object>, Pause> {
        match self.blocked.take() {
            Some(delivery) => self.redeliver(delivery, context),
            None => Ok(None),
        }
    }

    #[cold]
    fn redeliver(
        &mut self,
        mut delivery: Delivery,
        context: &Context,
    ) -> Result<Option<Object>, Pause> {
        let Delivery { port, edge, .. } = delivery;
        if let Some(copy) = self.send(port, edge, delivery.copy, context) {
            delivery.copy = copy;
            return Err(self.block(delivery, context));
        }
        let rest = delivery
            .original
            .map(|original| self.fan_out(port, edge + 1, original, context));
        rest.transpose()
    }

    fn channels(&self) -> impl Iterator<Item = &ObjectChannel> {
        self.ports.iter().flatten().map(|edge| &edge.get().channel)
    }

    pub fn mark(&self, marker: Marker) {
        self.channels().for_each(|channel| channel.mark(marker));
    }

    /// Ends every edge, unless the stage is halted: that must not look like a finished stream.
    pub fn end(&self, context: &Context) -> Pause {
        if context.is_halted() {
            return Pause::Check;
        }
        self.channels().for_each(|channel| channel.close());
        Pause::End
    }

    pub fn runs_user_code(&self) -> bool {
        matches!(self.copier, Some(Copier::Custom(_)))
    }

    pub fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.ports
            .iter()
            .flatten()
            .try_for_each(|edge| visit.call(edge))?;
        if let Some(delivery) = &self.blocked {
            delivery.copy.visit(visit)?;
            delivery
                .original
                .iter()
                .try_for_each(|original| original.visit(visit))?;
        }
        self.copier
            .as_ref()
            .map_or(Ok(()), |copier| copier.visit(visit))
    }
}
