use npipeline_core::marker::Barrier::Flush;
use npipeline_core::marker::Marker;
use npipeline_core::window::{BACKLOG, Output, Ticket, Window};

fn started(window: &mut Window<u32>, item: u32) -> Ticket {
    window.admit(item);
    window.start().unwrap()
}

fn pass(window: &mut Window<u32>, ticket: Ticket) {
    window.put(ticket, *window.item(ticket));
    window.finish(ticket);
}

fn outputs(window: &mut Window<u32>) -> Vec<Output<u32>> {
    std::iter::from_fn(|| window.output()).collect()
}

#[test]
fn results_wait_for_the_oldest_item_and_count_against_the_limit() {
    let mut window = Window::new(3, true);
    let tickets = [1, 2, 3].map(|item| started(&mut window, item));
    pass(&mut window, tickets[2]);
    window.finish(tickets[1]);
    assert_eq!(outputs(&mut window), []);
    assert!(!window.has_room());
    assert_eq!(window.held().count(), 2);
    pass(&mut window, tickets[0]);
    assert_eq!(outputs(&mut window), [1, 3].map(Output::Item));
    assert!(window.is_empty());
}

#[test]
fn unordered_results_leave_at_once_each_under_its_own_origin() {
    let mut window = Window::new(4, false);
    let slow = started(&mut window, 1);
    for marker in [Marker::Open(1), Marker::Close(0), Marker::From(1)] {
        window.mark(marker);
    }
    let quick = started(&mut window, 2);
    pass(&mut window, quick);
    let [open, from] = [Marker::Open(1), Marker::From(1)].map(Output::Marker);
    assert_eq!(outputs(&mut window), [open, from, Output::Item(2)]);
    pass(&mut window, slow);
    let [from, close] = [Marker::From(0), Marker::Close(0)].map(Output::Marker);
    assert_eq!(outputs(&mut window), [from, Output::Item(1), close]);
}

#[test]
fn a_barrier_follows_all_before_it_and_nothing_enters_behind_it() {
    for is_ordered in [true, false] {
        let mut window = Window::new(4, is_ordered);
        let ticket = started(&mut window, 1);
        window.mark(Marker::Barrier(Flush));
        assert_eq!(outputs(&mut window), []);
        assert!(!window.has_room());
        pass(&mut window, ticket);
        let barrier = Output::Marker(Marker::Barrier(Flush));
        assert_eq!(outputs(&mut window), [Output::Item(1), barrier]);
        assert!(window.has_room());
    }
}

#[test]
fn a_generator_behind_the_oldest_stalls_until_half_its_backlog_has_left() {
    let mut window = Window::new(2, true);
    let [first, second] = [1, 2].map(|item| started(&mut window, item));
    for _ in 0..BACKLOG {
        assert!(!window.stalls(second));
        window.put(second, 0);
    }
    assert!(window.stalls(second));
    window.finish(first);
    for _ in 0..BACKLOG / 2 {
        assert_eq!(window.resumed(), None);
        assert_eq!(window.output(), Some(Output::Item(0)));
    }
    assert_eq!(window.resumed(), Some(second));
}

#[test]
fn unordered_generators_take_turns() {
    let mut window = Window::new(2, false);
    for item in [1, 2] {
        let ticket = started(&mut window, item);
        window.put(ticket, item);
        window.put(ticket, item);
    }
    assert_eq!(outputs(&mut window), [1, 2, 1, 2].map(Output::Item));
}

#[test]
fn items_that_are_given_back_start_again_oldest_first() {
    let mut window = Window::new(4, true);
    let tickets = [1, 2, 3].map(|item| started(&mut window, item));
    window.admit(4);
    for index in [1, 2, 0] {
        window.give_back(tickets[index]);
    }
    let order: Vec<_> = std::iter::from_fn(|| window.start()).collect();
    let positions: Vec<_> = order.iter().map(|each| window.position(*each)).collect();
    assert_eq!(positions, [1, 2, 3, 4]);
}
