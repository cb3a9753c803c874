use std::sync::Arc;
use std::time::Duration;

use npipeline_core::capacity::{Capacity, LIMIT};
use npipeline_core::channel::{Channel, Overflow};
use npipeline_core::inputs::Polled::{End, Item, Marker as Mark, Pending};
use npipeline_core::inputs::{Inputs, Polled};
use npipeline_core::marker::Barrier::Flush;
use npipeline_core::marker::Marker::{Barrier, Close, From, Hold, Open};
use npipeline_core::marker::{Relay, by_way_of};
use npipeline_core::operator::Ports;

type Queue = Channel<char>;

fn queues<const N: usize>() -> [Queue; N] {
    std::array::from_fn(|_| Channel::new(Capacity::fixed(64), Overflow::Block))
}

fn send(queue: &Queue, items: &str) {
    items
        .chars()
        .for_each(|item| queue.send(item, 1, None).unwrap());
}

/// Everything up to and including the next wait or end.
fn read(inputs: &mut Inputs<&Queue, char>, ports: Ports) -> Vec<Polled<char>> {
    let mut all = Vec::new();
    while !matches!(all.last(), Some(Pending | End)) {
        all.push(inputs.poll(ports, &Arc::default()));
    }
    all
}

#[test]
fn one_origin_by_two_paths_is_two_origins() {
    let [left, right] = queues();
    let mut inputs = Inputs::new([(&left, 0), (&right, 0)]);
    assert_eq!(read(&mut inputs, Ports::All), [Mark(Open(1)), Pending]);
    for (queue, ours) in [(&right, by_way_of(1, 1)), (&left, by_way_of(0, 1))] {
        queue.mark(Open(1));
        queue.mark(From(1));
        send(queue, "a");
        queue.mark(Close(1));
        let expected = [
            Mark(Open(ours)),
            Mark(From(ours)),
            Item('a'),
            Mark(Close(ours)),
            Pending,
        ];
        assert_eq!(read(&mut inputs, Ports::All), expected);
    }
    left.close();
    assert_eq!(read(&mut inputs, Ports::All), [Mark(Close(0)), Pending]);
    right.close();
    assert_eq!(read(&mut inputs, Ports::All), [Mark(Close(1)), End]);
}

#[test]
fn a_barrier_holds_its_input_until_it_is_on_all() {
    let [left, right] = queues();
    let mut inputs = Inputs::new([(&left, 0), (&right, 0)]);
    send(&left, "a");
    left.mark(Barrier(Flush));
    send(&left, "b");
    assert_eq!(
        read(&mut inputs, Ports::All),
        [Mark(Open(1)), Item('a'), Mark(Hold), Pending]
    );
    assert_eq!(inputs.awaited(Ports::All).count(), 1);
    send(&right, "x");
    right.mark(Barrier(Flush));
    let expected = [
        Mark(From(1)),
        Item('x'),
        Mark(Barrier(Flush)),
        Mark(From(0)),
        Item('b'),
        Pending,
    ];
    assert_eq!(read(&mut inputs, Ports::All), expected);
}

#[test]
fn an_ended_input_counts_as_aligned() {
    let [left, right] = queues();
    let mut inputs = Inputs::new([(&left, 0), (&right, 0)]);
    left.mark(Barrier(Flush));
    assert_eq!(
        read(&mut inputs, Ports::All),
        [Mark(Open(1)), Mark(Hold), Pending]
    );
    right.close();
    assert_eq!(
        read(&mut inputs, Ports::All),
        [Mark(Close(1)), Mark(Barrier(Flush)), Pending]
    );
}

#[test]
fn the_paths_through_many_merges_have_different_names() {
    let mut names: Vec<u64> = (0..100).collect();
    for _ in 0..10 {
        let both = |name: &u64| [by_way_of(0, *name), by_way_of(1, *name)];
        names = names.iter().flat_map(both).collect();
    }
    names.sort_unstable();
    names.dedup();
    assert_eq!(names.len(), 100 << 10);
}

#[test]
fn a_port_that_is_not_wanted_is_read_up_to_a_barrier() {
    let [left, right] = queues();
    let mut inputs = Inputs::new([(&left, 0), (&right, 1)]);
    left.mark(Barrier(Flush));
    send(&right, "x");
    right.mark(Barrier(Flush));
    send(&right, "y");
    let expected = [
        Mark(Open(1)),
        Mark(Hold),
        Mark(From(1)),
        Item('x'),
        Mark(Barrier(Flush)),
        Pending,
    ];
    assert_eq!(read(&mut inputs, Ports::Only(0)), expected);
}

#[test]
fn only_the_wanted_port_is_read() {
    let [left, right] = queues();
    let mut inputs = Inputs::new([(&left, 0), (&right, 1)]);
    send(&right, "x");
    assert_eq!(read(&mut inputs, Ports::Only(0)), [Mark(Open(1)), Pending]);
    left.close();
    assert_eq!(read(&mut inputs, Ports::Only(0)), [Mark(Close(0)), End]);
    assert_eq!(inputs.port(), 0);
    assert_eq!(
        read(&mut inputs, Ports::Only(1)),
        [Mark(From(1)), Item('x'), Pending]
    );
    assert_eq!(inputs.port(), 1);
}

#[test]
fn a_busy_input_does_not_starve_another() {
    let [busy, quiet] = queues();
    let mut inputs = Inputs::new([(&busy, 0), (&quiet, 0)]);
    send(&busy, &"a".repeat(64));
    assert_eq!(inputs.poll(Ports::All, &Arc::default()), Mark(Open(1)));
    assert_eq!(inputs.poll(Ports::All, &Arc::default()), Item('a'));
    send(&quiet, "x");
    let rest = read(&mut inputs, Ports::All);
    assert_eq!(
        rest.iter().position(|polled| *polled == Item('x')),
        Some(16)
    );
}

#[test]
fn a_relay_keeps_only_the_last_change_of_origin() {
    let relay = Relay::default();
    [From(1), From(2), Barrier(Flush), From(3)]
        .into_iter()
        .for_each(|marker| relay.push(marker));
    let kept: Vec<_> = std::iter::from_fn(|| relay.pop()).collect();
    assert_eq!(kept, [From(2), Barrier(Flush), From(3)]);
}

#[test]
fn long_runs_come_a_queueful_at_a_time() {
    let queues: [Queue; 2] =
        std::array::from_fn(|_| Channel::new(Capacity::fixed(2 * LIMIT), Overflow::Block));
    send(&queues[0], &"a".repeat(2 * LIMIT));
    send(&queues[1], &"b".repeat(2 * LIMIT));
    let mut polled = read(&mut Inputs::new(queues.iter().zip([0, 0])), Ports::All);
    polled.retain(|each| matches!(each, Item(_)));
    let turns: Vec<_> = polled.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    assert_eq!(turns, [LIMIT; 4]);
}

#[test]
fn a_queue_is_sized_by_its_own_turns_alone() {
    let quick: Queue = Channel::new(Capacity::adaptive(), Overflow::Block);
    let [slow] = queues();
    let (mut inputs, signal) = (Inputs::new([(&quick, 0), (&slow, 0)]), Arc::default());
    for _ in 0..200 {
        while quick.send('q', 1, None).is_ok() {}
        send(&slow, "s");
        while inputs.poll(Ports::All, &signal) != Item('s') {}
        std::thread::sleep(Duration::from_millis(20));
        if quick.capacity() > 100 {
            return;
        }
    }
    panic!("it stayed at {}", quick.capacity());
}
