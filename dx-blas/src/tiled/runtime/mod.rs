//! The thread that owns the scheduler, and the channel through which callers reach it.

mod cache;
mod changes;
mod graph;
mod lanes;
mod memory;
mod scheduler;

use super::Result;
use super::error::Error;
use super::options::Settings;
use scheduler::{Progress, Scheduler};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Waking from a sleep takes longer than a small task, so the thread polls the GPU for this long before it sleeps.
const SPIN: Duration = Duration::from_micros(500);
const NAP: Duration = Duration::from_micros(100);

type Action = Box<dyn FnOnce(&mut Scheduler) + Send>;

enum Message {
    Now(Action),
    WhenIdle(Action),
    Stop,
}

pub struct Runtime {
    sender: Sender<Message>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Runtime {
    pub fn start(settings: Settings) -> Result<Self> {
        let (scheduler, (sender, receiver)) = (Scheduler::new(settings)?, mpsc::channel());
        let thread = thread::Builder::new().name("dx-blas".into()).spawn(move || serve(scheduler, &receiver));
        Ok(Self { sender, thread: Mutex::new(Some(thread.map_err(|_| Error::Stopped)?)) })
    }

    pub fn tell(&self, action: impl FnOnce(&mut Scheduler) + Send + 'static) -> Result<()> {
        self.sender.send(Message::Now(Box::new(action))).map_err(|_| self.join())
    }

    pub fn ask<R: Send + 'static>(&self, question: impl FnOnce(&mut Scheduler) -> R + Send + 'static) -> Result<R> {
        self.exchange(Message::Now, question)
    }

    /// Runs `question` once all work has finished, or has been dropped after a failure.
    pub fn ask_when_idle<R: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> R + Send + 'static,
    ) -> Result<R> {
        self.exchange(Message::WhenIdle, question)
    }

    fn exchange<R: Send + 'static>(
        &self,
        when: fn(Action) -> Message,
        question: impl FnOnce(&mut Scheduler) -> R + Send + 'static,
    ) -> Result<R> {
        let (reply, answer) = mpsc::sync_channel(1);
        let message = when(Box::new(move |scheduler| drop(reply.send(question(scheduler)))));
        self.sender.send(message).ok().and_then(|()| answer.recv().ok()).ok_or_else(|| self.join())
    }

    /// Waits for the thread to end. Even after a panic, its copies use the caller's memory until then.
    fn join(&self) -> Error {
        let _ = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take().map(JoinHandle::join);
        Error::Stopped
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = self.sender.send(Message::Stop);
        self.join();
    }
}

fn serve(mut scheduler: Scheduler, messages: &Receiver<Message>) {
    let (mut waiting, mut last_progress) = (Vec::<Action>::new(), Instant::now());
    loop {
        // Simulated time stands still while no caller waits, so that a program always gets the same schedule.
        let is_paused = scheduler.is_modelled() && waiting.is_empty();
        let first = match if is_paused { Progress::Idle } else { scheduler.step() } {
            Progress::Idle => {
                waiting.drain(..).for_each(|action| action(&mut scheduler));
                Some(messages.recv().unwrap_or(Message::Stop))
            }
            Progress::Made => {
                last_progress = Instant::now();
                None
            }
            Progress::Waiting if last_progress.elapsed() < SPIN => None,
            Progress::Waiting => messages.recv_timeout(NAP).ok(),
        };
        for message in first.into_iter().chain(messages.try_iter()) {
            match message {
                Message::Now(action) => action(&mut scheduler),
                Message::WhenIdle(action) => waiting.push(action),
                Message::Stop => return,
            }
        }
    }
}
