//! Sends items to edges: a stage's output, a fan-out, a route or a tap.

use npipeline_core::channel::SendError;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::segment::Segment;
use super::{Awaited, Context, Link, Pause, Pull};
use crate::copier::Copier;
use crate::edge::Edge;
use crate::object::{Object, Traversal};
use crate::state::NodeState;

/// An item that found an edge full.
pub struct Delivery {
    port: usize,
    edge: usize,
    /// Kept while more copies are to be made of it.
    original: Option<Object>,
    copy: Object,
}

pub struct Split {
    pub upstream: Segment,
    pub node: Py<NodeState>,
    /// The edges of each output port.
    pub ports: Vec<Vec<Py<Edge>>>,
    pub copier: Option<Copier>,
    /// A tap also passes each item on. Otherwise the stage ends here.
    pub passes_on: bool,
    pub blocked: Option<Delivery>,
}

impl Split {
    #[inline(always)]
    fn copy(&mut self, item: &Object) -> Pull {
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

    /// No branch gets the original, so it stays as it came while the copies are made.
    #[inline(always)]
    fn fan_out(&mut self, port: usize, first: usize, original: Object, context: &Context) -> Pull {
        for edge in first..self.ports[port].len() {
            let copy = self.copy(&original)?;
            if let Some(copy) = self.send(port, edge, copy, context) {
                let original = Some(original);
                return Err(self.block(
                    Delivery {
                        port,
                        edge,
                        original,
                        copy,
                    },
                    context,
                ));
            }
        }
        Ok(original)
    }

    /// Gives the original of a fanned-out item once every edge has its copy.
    #[cold]
    fn retry(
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

    #[cold]
    fn pass_pause(&self, pause: Pause, context: &Context) -> Pause {
        let channels = self.ports.iter().flatten().map(|edge| &edge.get().channel);
        match pause {
            // A halted stream must not look like a finished one.
            Pause::End if context.is_halted() => return Pause::Check,
            Pause::End => channels.for_each(|channel| channel.close()),
            Pause::Marker(marker) => channels.for_each(|channel| channel.mark(marker)),
            _ => {}
        }
        pause
    }
}

impl Link for Split {
    fn pull(&mut self, context: &mut Context) -> Pull {
        if let Some(delivery) = self.blocked.take()
            && let Some(original) = self.retry(delivery, context)?
            && self.passes_on
        {
            return self.copy(&original);
        }
        loop {
            let item = match self.upstream.pull(context) {
                Ok(item) => item,
                Err(pause) => return Err(self.pass_pause(pause, context)),
            };
            let port = if self.ports.len() > 1 {
                context.port
            } else {
                0
            };
            if self.passes_on || self.ports[port].len() != 1 {
                let original = self.fan_out(port, 0, item, context)?;
                if self.passes_on {
                    return self.copy(&original);
                }
            } else if let Some(copy) = self.send(port, 0, item, context) {
                let delivery = Delivery {
                    port,
                    edge: 0,
                    original: None,
                    copy,
                };
                return Err(self.block(delivery, context));
            }
        }
    }

    fn upstream(&self) -> Option<&Segment> {
        Some(&self.upstream)
    }

    fn upstream_mut(&mut self) -> Option<&mut Segment> {
        Some(&mut self.upstream)
    }

    fn is_prompt(&self) -> bool {
        !matches!(self.copier, Some(Copier::Custom(_)))
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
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
