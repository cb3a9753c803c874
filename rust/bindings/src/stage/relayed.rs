//! Carries markers round a user's generator.

use std::sync::Arc;

use npipeline_core::marker::Relay;
use pyo3::gc::PyVisit;

use super::segment::Segment;
use super::{Context, Link, Pause, Pull};
use crate::object::{Object, Traversal, visit_all};

/// A stream transform's output, with the markers that its generator read past put back in place.
pub struct Relayed {
    pub generator: Segment,
    pub relay: Arc<Relay>,
    /// What the generator gave after those markers: an item, or `None` for its end.
    pub held: Option<Option<Object>>,
}

impl Link for Relayed {
    fn pull(&mut self, context: &mut Context) -> Pull {
        let next = match self.held.take() {
            Some(next) => next,
            None => match self.generator.pull(context) {
                Ok(item) => Some(item),
                Err(Pause::End) => None,
                Err(pause) => return Err(pause),
            },
        };
        if let Some(marker) = self.relay.pop() {
            self.held = Some(next);
            return Err(Pause::Marker(marker));
        }
        next.ok_or(Pause::End)
    }

    fn upstream(&self) -> Option<&Segment> {
        Some(&self.generator)
    }

    fn is_prompt(&self) -> bool {
        false
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        visit_all(self.held.iter().flatten(), visit)
    }
}
