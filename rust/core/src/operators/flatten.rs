use crate::operator::{Event, Hook, Operator, Reply, Step};

/// Emits the elements of each item, asking for one only when the last has gone out.
pub struct Flatten<T> {
    iterable: Option<T>,
    iterator: Option<T>,
    element: Option<T>,
    error: Option<T>,
    ended: bool,
}

impl<T> Default for Flatten<T> {
    fn default() -> Self {
        Self {
            iterable: None,
            iterator: None,
            element: None,
            error: None,
            ended: false,
        }
    }
}

impl<T: Clone> Operator<T> for Flatten<T> {
    #[inline]
    fn accept(&mut self, _port: usize, event: Event<T>) {
        match event {
            Event::Item(item) => self.iterable = Some(item),
            Event::Reply(_, Reply::Value(value)) => match self.iterator {
                Some(_) => self.element = Some(value),
                None => self.iterator = Some(value),
            },
            Event::Reply(_, Reply::Exhausted) => (self.iterable, self.iterator) = (None, None),
            Event::Reply(_, Reply::Failed(error)) => {
                (self.error, self.iterator) = (Some(error), None);
            }
            Event::End => self.ended = true,
            _ => {}
        }
    }

    #[inline]
    fn next(&mut self) -> Step<T> {
        if let Some(element) = self.element.take() {
            return Step::Emit(0, element);
        }
        if let Some(iterator) = &self.iterator {
            return Step::Call(0, Hook::Advance, iterator.clone());
        }
        if let Some(error) = self.error.take()
            && let Some(item) = self.iterable.take()
        {
            return Step::Reject { item, error };
        }
        match &self.iterable {
            Some(iterable) => Step::Call(0, Hook::Iterate, iterable.clone()),
            None => Step::wait_unless(self.ended),
        }
    }

    fn held<'a>(&'a self) -> impl Iterator<Item = &'a T>
    where
        T: 'a,
    {
        let slots = [&self.iterable, &self.iterator, &self.element, &self.error];
        slots.into_iter().flatten()
    }

    fn take_iterator(&mut self) -> Option<T> {
        self.iterator.take()
    }
}
