use npipeline_core::marker::{Barrier, Marker};
use npipeline_core::operator::Ports;
use npipeline_core::pacing::{LEAST_LEAD, Pacing};
use npipeline_core::recency::Recency;
use npipeline_core::timeline::Timeline;
use npipeline_core::watermark::{EARLIEST, NEVER, Watermarks};

#[test]
fn the_least_open_origin_holds_the_watermark() {
    let mut marks = Watermarks::new(Some(2), None);
    marks.mark(Marker::Open(1));
    marks.observe(50);
    assert_eq!((marks.own(), marks.least()), (48, EARLIEST));
    marks.mark(Marker::From(1));
    marks.observe(10);
    marks.observe(7);
    assert_eq!((marks.own(), marks.least()), (8, 8));
    marks.mark(Marker::Close(1));
    assert_eq!(marks.least(), 48);
    assert_eq!(marks.wake_at(60), None);
}

#[test]
fn a_restored_origin_holds_the_watermark_until_it_is_known_to_be_gone() {
    let mut marks = Watermarks::new(Some(0), None);
    marks.restore(&[(0, 50, true), (7, 5, false), (8, 10, true), (9, 20, true)]);
    marks.mark(Marker::Barrier(Barrier::Save));
    assert_eq!(marks.least(), 10);
    marks.mark(Marker::Open(7));
    marks.mark(Marker::Open(9));
    marks.mark(Marker::Barrier(Barrier::Save));
    assert_eq!(marks.least(), 20);
}

#[test]
fn an_idle_origin_is_excused_and_then_the_clock_takes_over() {
    let mut marks = Watermarks::new(Some(2), Some(5));
    marks.mark(Marker::Open(1));
    marks.tick(3);
    marks.observe(50);
    assert_eq!((marks.least(), marks.wake_at(60)), (EARLIEST, Some(5)));
    marks.tick(5);
    assert_eq!((marks.least(), marks.wake_at(60)), (48, Some(8)));
    marks.tick(8);
    assert_eq!((marks.least(), marks.wake_at(60)), (53, Some(15)));
    assert_eq!(marks.wake_at(NEVER), None);
    marks.observe(51);
    assert_eq!(marks.least(), 49);
}

#[test]
fn a_leader_waits_for_the_other_input_unless_that_is_silent() {
    let mut pacing = Pacing::new(10);
    let lead = |pacing: &mut Pacing| {
        let is_read = |time: &i64| {
            let is_read = pacing.ports() == Ports::All;
            if is_read {
                pacing.observe(0, 100 + time);
            }
            is_read
        };
        (0..).take_while(is_read).count()
    };
    assert_eq!(lead(&mut pacing), LEAST_LEAD + 1);
    pacing.observe(1, 0);
    pacing.check_for_silence();
    assert_eq!(pacing.ports(), Ports::Only(1));
    pacing.check_for_silence();
    assert_eq!(lead(&mut pacing), 2 * LEAST_LEAD);
    pacing.observe(1, 100 + 2 * LEAST_LEAD as i64 - 10);
    assert_eq!(pacing.ports(), Ports::All);
}

#[test]
fn recency_gives_slots_oldest_first() {
    let mut recency = Recency::default();
    for (slot, time) in [(5, 1), (0, 2), (2, 3)] {
        recency.push(slot, time);
    }
    recency.remove(5);
    recency.push(5, 4);
    recency.remove(2);
    assert_eq!(recency.iter().collect::<Vec<_>>(), [(0, 2), (5, 4)]);
}

#[test]
fn a_timeline_stays_in_order_across_its_chunks() {
    let mut timeline: Timeline<u32> = Timeline::default();
    for value in (0..5000).map(|number| number * 1237 % 5000) {
        timeline.insert(timeline.seek(|other| *other < value), value);
    }
    for even in (0..5000).step_by(2) {
        let place = timeline.seek(|other| *other < even);
        assert_eq!(timeline.remove(timeline.after(place)), Some(even + 1));
        assert_eq!(timeline.get_mut(place), Some(&mut { even }));
    }
    assert!(std::iter::from_fn(|| timeline.pop_front()).eq((0..5000).step_by(2)));
}
