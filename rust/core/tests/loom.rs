//! Explores every interleaving of small uses of the channel. A lost wake-up shows as a deadlock.
#![cfg(loom)]

use std::sync::Arc;
use std::task::Wake;

use loom::sync::Notify;
use loom::thread;
use npipeline_core::capacity::Capacity;
use npipeline_core::channel::{Channel, Overflow, ReceiveError, SendError};
use npipeline_core::inputs::{Inputs, Polled};
use npipeline_core::operator::Ports;
use npipeline_core::signal::Signal;

type Shared = Arc<Channel<u32>>;

fn model(test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(test);
}

fn channel(capacity: usize) -> Shared {
    Arc::new(Channel::new(Capacity::fixed(capacity), Overflow::Block))
}

struct Sleeper(Notify);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

fn sleep(signal: &Signal) {
    let sleeper = Arc::new(Sleeper(Notify::new()));
    if signal.arm(Arc::clone(&sleeper).into()) {
        while !signal.is_notified() {
            sleeper.0.wait();
        }
    }
    signal.clear();
}

fn send(channel: &Shared, item: u32) -> bool {
    let signal = Arc::default();
    loop {
        match channel.send(item, 1, Some(&signal)) {
            Err(SendError::Full(_)) => sleep(&signal),
            outcome => return outcome.is_ok(),
        }
    }
}

fn receive(channel: &Shared) -> Option<u32> {
    let signal = Arc::default();
    loop {
        match channel.receive(Some(&signal)) {
            Err(ReceiveError::Empty) => sleep(&signal),
            outcome => return outcome.ok(),
        }
    }
}

fn spawn<R: 'static>(channel: &Shared, work: fn(&Shared) -> R) -> thread::JoinHandle<R> {
    let channel = Arc::clone(channel);
    thread::spawn(move || work(&channel))
}

#[test]
fn two_senders_share_one_slot() {
    model(|| {
        let channel = channel(1);
        let senders = [
            spawn(&channel, |c| send(c, 1)),
            spawn(&channel, |c| send(c, 2)),
        ];
        assert_eq!(receive(&channel).unwrap() + receive(&channel).unwrap(), 3);
        assert!(senders.into_iter().all(|sender| sender.join().unwrap()));
    });
}

#[test]
fn two_receivers_get_one_item_each() {
    model(|| {
        let channel = channel(1);
        let receivers = [spawn(&channel, receive), spawn(&channel, receive)];
        assert!(send(&channel, 1) && send(&channel, 2));
        let total: u32 = receivers
            .into_iter()
            .map(|each| each.join().unwrap().unwrap())
            .sum();
        assert_eq!(total, 3);
    });
}

#[test]
fn a_receiver_that_gives_up_passes_its_wake_up_on() {
    model(|| {
        let (channel, quitter) = (channel(1), Arc::default());
        assert_eq!(channel.receive(Some(&quitter)), Err(ReceiveError::Empty));
        let (patient, sender) = (spawn(&channel, receive), spawn(&channel, |c| send(c, 7)));
        channel.withdraw(&quitter);
        assert_eq!(patient.join().unwrap(), Some(7));
        assert!(sender.join().unwrap());
    });
}

#[test]
fn a_sender_that_gives_up_passes_its_wake_up_on() {
    model(|| {
        let (channel, quitter) = (channel(1), Arc::default());
        assert!(send(&channel, 1));
        assert_eq!(channel.send(2, 1, Some(&quitter)), Err(SendError::Full(2)));
        let (patient, receiver) = (spawn(&channel, |c| send(c, 3)), spawn(&channel, receive));
        channel.withdraw(&quitter);
        assert!(patient.join().unwrap());
        assert_eq!(receiver.join().unwrap(), Some(1));
    });
}

#[test]
fn a_send_that_races_a_close_is_received_or_refused() {
    model(|| {
        let channel = channel(1);
        let (sender, receiver) = (spawn(&channel, |c| send(c, 1)), spawn(&channel, receive));
        channel.close();
        assert_eq!(sender.join().unwrap(), receiver.join().unwrap().is_some());
    });
}

#[test]
fn a_stage_reads_two_channels_to_their_ends() {
    model(|| {
        let channels = [channel(1), channel(1)];
        let senders = [
            spawn(&channels[0], |c| (send(c, 1), send(c, 2), c.close())),
            spawn(&channels[1], |c| (send(c, 4), true, c.close())),
        ];
        let (mut inputs, signal) = (Inputs::new(channels.map(|each| (each, 0))), Arc::default());
        let mut total = 0;
        loop {
            match inputs.poll(Ports::All, &signal) {
                Polled::Item(item) => total += item,
                Polled::Marker(_) => {}
                Polled::Pending => sleep(&signal),
                Polled::End => break,
            }
        }
        assert_eq!(total, 7);
        for sender in senders {
            assert_eq!(sender.join().unwrap(), (true, true, ()));
        }
    });
}
