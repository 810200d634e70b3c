//! A few places, and a queue for them in which the lowest ticket goes next.

use std::collections::BTreeSet;

use parking_lot::{Condvar, Mutex};

/// Tickets are candidates' indices: a search cannot move on until its oldest candidate is done.
pub(crate) struct TicketQueue {
    queue: Mutex<Queue>,
    moved: Condvar,
}

struct Queue {
    free: usize,
    waiting: BTreeSet<usize>,
}

/// A place, which is given up when this is dropped.
pub(crate) struct Permit<'a>(&'a TicketQueue);

impl TicketQueue {
    pub fn new(places: usize) -> Self {
        Self { queue: Mutex::new(Queue { free: places, waiting: BTreeSet::new() }), moved: Condvar::new() }
    }

    pub fn wait(&self, ticket: usize) -> Permit<'_> {
        let mut queue = self.queue.lock();
        queue.waiting.insert(ticket);
        let must_wait =
            |queue: &mut Queue| queue.free == 0 || queue.waiting.first().is_some_and(|first| *first < ticket);
        self.moved.wait_while(&mut queue, must_wait);
        queue.waiting.remove(&ticket);
        queue.free -= 1;
        self.moved.notify_all();
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.queue.lock().free += 1;
        self.0.moved.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn the_lowest_ticket_goes_next() {
        let (turns, order) = (&TicketQueue::new(1), &Mutex::new(Vec::new()));
        thread::scope(|scope| {
            let _first = turns.wait(0);
            for ticket in [7, 3, 5] {
                scope.spawn(move || {
                    let _turn = turns.wait(ticket);
                    order.lock().push(ticket);
                });
            }
            while turns.queue.lock().waiting.len() < 3 {
                thread::yield_now();
            }
        });
        assert_eq!(*order.lock(), [3, 5, 7]);
    }
}
