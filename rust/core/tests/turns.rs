//! Threads are brought to one core only while they do nothing but take turns.

use std::time::{Duration, Instant};

use npipeline_core::turns::{History, Turns};

const TURN: Duration = Duration::from_micros(100);

/// Two threads, of which the first has the lock and the second waits.
struct Pair {
    turns: Turns,
    histories: [History; 2],
    cores: [usize; 2],
    homes: [Option<usize>; 2],
    running: usize,
    now: Instant,
}

impl Pair {
    fn new() -> Self {
        let pair = Self {
            turns: Turns::new(),
            histories: [History::new(), History::new()],
            cores: [3, 5],
            homes: [None; 2],
            running: 0,
            now: Instant::now(),
        };
        pair.turns.leave(&pair.histories[1], Some(5));
        pair
    }

    fn leave(&mut self, thread: usize) -> Option<usize> {
        self.homes[thread] = self
            .turns
            .leave(&self.histories[thread], Some(self.cores[thread]));
        self.homes[thread]
    }

    fn resume(&mut self, thread: usize) {
        let home = self.homes[thread];
        self.cores[thread] = home.unwrap_or(self.cores[thread]);
        self.turns
            .resume(&self.histories[thread], home.is_some(), self.now);
    }

    /// Gives the core that each thread was sent to, as it stopped.
    fn alternate(&mut self, count: usize, turn: Duration) -> Vec<Option<usize>> {
        let hand_over = |_| {
            self.now += turn;
            let home = self.leave(self.running);
            self.running = 1 - self.running;
            self.resume(self.running);
            home
        };
        (0..count).map(hand_over).collect()
    }
}

#[test]
fn threads_that_take_turns_come_to_share_a_core() {
    let mut pair = Pair::new();
    let homes = pair.alternate(100, TURN);
    assert_eq!(homes[..6], [None; 6]);
    assert_eq!(homes[6..], [Some(5); 94]);
    assert_eq!(pair.cores, [5, 5]);
}

#[test]
fn very_short_turns_are_left_to_spin() {
    let homes = Pair::new().alternate(100, Duration::from_micros(5));
    assert_eq!(homes, [None; 100]);
}

#[test]
fn a_thread_whose_peer_never_waits_keeps_its_core() {
    let mut pair = Pair::new();
    for _ in 0..100 {
        pair.now += TURN;
        pair.resume(1);
        assert_eq!(pair.leave(1), None);
    }
}

#[test]
fn a_thread_that_cannot_be_moved_is_not_waited_for_on_one_core() {
    let mut pair = Pair::new();
    for _ in 0..100 {
        pair.now += TURN;
        assert_eq!(pair.turns.leave(&pair.histories[0], None), None);
        pair.resume(1);
        assert_eq!(pair.leave(1), None);
        pair.resume(0);
    }
}

#[test]
fn one_overlap_parts_them() {
    let mut pair = Pair::new();
    pair.alternate(100, TURN);
    pair.now += TURN;
    pair.resume(1);
    assert_eq!(pair.leave(1), None);
}

#[test]
fn they_follow_a_thread_that_the_system_has_moved() {
    let mut pair = Pair::new();
    pair.alternate(100, TURN);
    pair.cores = [7, 7];
    assert_eq!(pair.alternate(2, TURN), [None; 2]);
    pair.cores = [7, 7];
    assert_eq!(pair.alternate(100, TURN)[99], Some(7));
}

#[test]
fn they_are_let_go_now_and_then() {
    let homes = Pair::new().alternate(5000, TURN);
    assert_eq!(homes.iter().filter(|home| home.is_none()).count(), 18);
}
