//! Admits requests to the device in order of arrival, and lets one of them do the work of others that wait.

use std::collections::VecDeque;
use std::sync::mpsc::{SyncSender, sync_channel};

use parking_lot::Mutex;

/// Requests are short, so a few at once keep the device busy, and none waits long behind another.
pub const CONCURRENT_REQUESTS: usize = 4;

/// `Work` is what a waiting request may hand to another, and `Outcome` is what it gets back.
pub struct Turns<Work, Outcome>(Mutex<State<Work, Outcome>>);

struct State<Work, Outcome> {
    running: usize,
    waiting: VecDeque<Waiter<Work, Outcome>>,
}

struct Waiter<Work, Outcome> {
    work: Option<Work>,
    wake: SyncSender<Wake<Work, Outcome>>,
}

enum Wake<Work, Outcome> {
    Turn(Option<Work>),
    Done(Outcome),
}

pub struct Turn<'a, Work, Outcome>(&'a Turns<Work, Outcome>);

impl<Work, Outcome> Drop for Turn<'_, Work, Outcome> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        let next = state.waiting.pop_front();
        state.running -= usize::from(next.is_none());
        drop(state);
        next.map(|Waiter { work, wake }| wake.send(Wake::Turn(work)));
    }
}

impl<Work, Outcome> Default for Turns<Work, Outcome> {
    fn default() -> Self {
        Self(Mutex::new(State { running: 0, waiting: VecDeque::new() }))
    }
}

impl<Work, Outcome> Turns<Work, Outcome> {
    /// Waits until the device has room for one more request.
    pub fn take(&self) -> Turn<'_, Work, Outcome> {
        self.wait(None);
        Turn(self)
    }

    /// Has `work` done: by an earlier request, or else by `run` in this one's turn. That also takes the work of each waiting
    /// request that `joins` the batch so far, and gives an outcome for each in order.
    pub fn combine(
        &self,
        work: Work,
        mut joins: impl FnMut(&[Work], &Work) -> bool,
        run: impl FnOnce(Vec<Work>) -> Vec<Outcome>,
    ) -> Outcome {
        let mut batch = match self.wait(Some(work)) {
            Wake::Done(outcome) => return outcome,
            Wake::Turn(work) => Vec::from_iter(work),
        };
        let (turn, mut followers) = (Turn(self), Vec::new());
        self.0.lock().waiting.retain_mut(|waiter| {
            let joined = waiter.work.take_if(|work| joins(&batch, work));
            let stays = joined.is_none();
            batch.extend(joined);
            followers.extend((!stays).then(|| waiter.wake.clone()));
            stays
        });
        let mut outcomes = run(batch).into_iter();
        drop(turn);
        let first = outcomes.next().expect("each work has an outcome");
        followers.iter().zip(outcomes).for_each(|(wake, outcome)| drop(wake.send(Wake::Done(outcome))));
        first
    }

    fn wait(&self, work: Option<Work>) -> Wake<Work, Outcome> {
        let mut state = self.0.lock();
        if state.running < CONCURRENT_REQUESTS {
            state.running += 1;
            return Wake::Turn(work);
        }
        let (wake, woken) = sync_channel(1);
        state.waiting.push_back(Waiter { work, wake });
        drop(state);
        woken.recv().expect("a waiter is woken before it is dropped")
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{scope, yield_now};

    use super::*;

    #[test]
    fn the_first_waiter_does_the_work_that_joins_it_and_the_rest_keep_their_order() {
        let (turns, batches) = (&Turns::<u32, u32>::default(), &Mutex::new(Vec::new()));
        let mut held: Vec<_> = (0..CONCURRENT_REQUESTS).map(|_| turns.take()).collect();
        scope(|threads| {
            for work in 0..6 {
                threads.spawn(move || {
                    let run = |batch: Vec<u32>| {
                        batches.lock().push(batch.clone());
                        batch.iter().map(|work| work * 10).collect()
                    };
                    assert_eq!(turns.combine(work, |batch, work| batch[0] % 2 == work % 2, run), work * 10);
                });
                while turns.0.lock().waiting.len() <= work as usize {
                    yield_now();
                }
            }
            held.pop();
        });
        assert_eq!(*batches.lock(), [[0, 2, 4], [1, 3, 5]]);
        drop(held);
        assert_eq!(turns.0.lock().running, 0);
    }
}
