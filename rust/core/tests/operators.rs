use std::time::{Duration, Instant};

use npipeline_core::marker::Barrier::{Flush, Save};
use npipeline_core::marker::Marker;
use npipeline_core::operator::{Event, Hook, Operator, Ports, Reply, Step};
use npipeline_core::operators::{Batch, Concat, Flatten, Route, Take};

/// Strings stand in for items: a batch of them is their concatenation.
fn item(text: &str) -> Event<String> {
    Event::Item(text.into())
}

fn emit(port: usize, text: &str) -> Step<String> {
    Step::Emit(port, text.into())
}

fn after(operator: &mut impl Operator<String>, event: Event<String>) -> Step<String> {
    operator.accept(0, event);
    operator.next()
}

const WAIT: Step<String> = Step::Wait {
    ports: Ports::All,
    until: None,
};

#[test]
fn batch_goes_out_when_full_at_a_barrier_and_at_the_end() {
    let mut batch = Batch::new(2, None);
    assert_eq!(
        after(&mut batch, Event::Marker(Marker::Barrier(Flush))),
        WAIT
    );
    for closer in [item(""), Event::Marker(Marker::Barrier(Flush)), Event::End] {
        assert_eq!(after(&mut batch, item("a")), WAIT);
        assert_eq!(after(&mut batch, closer), emit(0, "a"));
    }
    assert_eq!(batch.next(), Step::Done);
}

#[test]
fn batch_is_kept_at_a_barrier_that_saves_it_unless_it_would_lose_its_origin() {
    let (mut batch, save) = (
        Batch::new(2, None).keeping_origins(true),
        Marker::Barrier(Save),
    );
    assert_eq!(after(&mut batch, item("a")), WAIT);
    assert_eq!(after(&mut batch, Event::Marker(save)), WAIT);
    assert_eq!(
        after(&mut batch, Event::Marker(Marker::From(1))),
        emit(0, "a")
    );
    assert_eq!(after(&mut batch, item("b")), WAIT);
    assert_eq!(after(&mut batch, Event::Marker(save)), emit(0, "b"));
}

#[test]
fn batch_times_out_from_its_first_item() {
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let mut batch = Batch::new(10, Some(second));
    let timed = || Step::Wait {
        ports: Ports::All,
        until: Some(start + second),
    };
    assert_eq!(batch.next(), WAIT);
    assert_eq!(after(&mut batch, item("a")), Step::Clock);
    assert_eq!(after(&mut batch, Event::Time(start)), timed());
    assert_eq!(after(&mut batch, item("b")), timed());
    assert_eq!(
        after(&mut batch, Event::Time(start + second)),
        emit(0, "ab")
    );
    assert_eq!(batch.next(), WAIT);
}

#[test]
fn take_is_done_without_another_item() {
    let mut take = Take::new(1);
    assert_eq!(after(&mut take, item("a")), emit(0, "a"));
    assert_eq!(take.next(), Step::Done);
    assert_eq!(Take::<String>::new(0).next(), Step::Done);
}

#[test]
fn concat_reads_one_port_at_a_time() {
    let mut concat = Concat::new(2);
    for port in 0..2 {
        assert_eq!(
            concat.next(),
            Step::Wait {
                ports: Ports::Only(port),
                until: None
            }
        );
        assert_eq!(after(&mut concat, item("a")), emit(0, "a"));
        concat.accept(port, Event::End);
    }
    assert_eq!(concat.next(), Step::Done);
}

#[test]
fn route_takes_the_first_match_or_the_last_port() {
    let mut route = Route::new(2);
    let answer = |truth| Event::Reply(0, Reply::Truth(truth));
    let test = |index| Step::Call(0, Hook::Test(index), "a".to_owned());
    for (second, port) in [(true, 1), (false, 2)] {
        assert_eq!(after(&mut route, item("a")), test(0));
        assert_eq!(after(&mut route, answer(false)), test(1));
        assert_eq!(after(&mut route, answer(second)), emit(port, "a"));
    }
}

#[test]
fn flatten_advances_only_when_asked_and_rejects_the_whole_item() {
    let mut flatten = Flatten::new(false);
    let value = |text: &str| Event::Reply(0, Reply::Value(text.to_owned()));
    let advance = || Step::Call(0, Hook::Advance, "iterator".to_owned());
    assert_eq!(
        after(&mut flatten, item("ab")),
        Step::Call(0, Hook::Iterate, "ab".into())
    );
    assert_eq!(after(&mut flatten, value("iterator")), advance());
    assert_eq!(after(&mut flatten, value("a")), emit(0, "a"));
    assert_eq!(flatten.held().count(), 3);
    assert_eq!(flatten.next(), advance());
    let rejected = Step::Reject {
        item: "ab".into(),
        error: "boom".into(),
        has_emitted: true,
    };
    assert_eq!(
        after(&mut flatten, Event::Reply(0, Reply::Failed("boom".into()))),
        rejected
    );
    assert_eq!(flatten.next(), WAIT);
}

#[test]
fn flatten_rejects_the_item_rather_than_its_iterable_and_takes_it_again() {
    let mut flatten = Flatten::new(true);
    let apply = || Step::Call(0, Hook::Apply(0), "item".to_owned());
    assert_eq!(after(&mut flatten, item("item")), apply());
    assert_eq!(
        after(&mut flatten, Event::Reply(0, Reply::Value("list".into()))),
        Step::Call(0, Hook::Iterate, "list".into())
    );
    let rejected = Step::Reject {
        item: "item".into(),
        error: "boom".into(),
        has_emitted: false,
    };
    assert_eq!(
        after(&mut flatten, Event::Reply(0, Reply::Failed("boom".into()))),
        rejected
    );
    assert_eq!(after(&mut flatten, item("item")), apply());
}
