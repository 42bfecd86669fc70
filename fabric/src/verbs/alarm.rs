//! One descriptor that turns readable on a completion, an asynchronous event or a timer.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};
use std::{io, ptr};

use rustix::event::epoll;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::device::Device;
use super::sys;
use crate::text::text;

pub struct Alarm {
    any: OwnedFd,
    timer: OwnedFd,
    deadline: Option<Instant>,
}

/// An asynchronous event that ends something.
pub enum Mishap {
    Connection(*mut sys::ibv_qp, String),
    Endpoint(String),
}

impl Alarm {
    pub fn new(device: &Device) -> io::Result<Self> {
        let any = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        // SAFETY: the device keeps both descriptors open, and neither field ever changes.
        let (channel, events) = unsafe {
            let channel = BorrowedFd::borrow_raw((*device.channel.as_ptr()).fd);
            (channel, BorrowedFd::borrow_raw((*device.port.adapter.context.as_ptr()).async_fd))
        };
        for source in [channel, events, timer.as_fd()] {
            rustix::io::ioctl_fionbio(source, true)?;
            epoll::add(&any, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(Self { any, timer, deadline: None })
    }

    /// Clears the descriptor and asks for it to be raised by the next completion, or at
    /// `deadline`. Completions that are already queued do not raise it, so poll afterwards.
    pub fn set(&mut self, device: &Device, deadline: Option<Instant>) -> io::Result<RawFd> {
        let (library, channel) = (device.library, device.channel.as_ptr());
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live and does not block; each event is acknowledged once.
        unsafe {
            while (library.ibv_get_cq_event)(channel, &mut queue, &mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
        device.request_notification()?;
        if deadline != self.deadline {
            // Setting a timer clears it, and a delay of zero stops it.
            let delay = deadline.map_or(Duration::ZERO, |deadline| {
                deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
            });
            let it_value = delay.try_into().map_err(io::Error::other)?;
            let once = Itimerspec { it_value, it_interval: Timespec::default() };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.deadline = deadline;
        }
        Ok(self.any.as_raw_fd())
    }
}

/// Takes asynchronous events until one matters. A port that goes down may come back, so that is
/// left to the retries of each connection.
pub fn next_mishap(device: &Device) -> Option<Mishap> {
    let (library, context) = (device.library, device.port.adapter.context.as_ptr());
    let mut event = sys::ibv_async_event::default();
    loop {
        // SAFETY: the context is live and does not block, each event is acknowledged once, and
        // the library has a static name for every type.
        let name = unsafe {
            if (library.ibv_get_async_event)(context, &mut event) != 0 {
                return None;
            }
            (library.ibv_ack_async_event)(&mut event);
            text((library.ibv_event_type_str)(event.event_type))
        };
        match event.event_type {
            sys::IBV_EVENT_QP_FATAL | sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR => {
                // SAFETY: these events name a queue pair.
                return Some(Mishap::Connection(unsafe { event.element.qp }, name));
            }
            sys::IBV_EVENT_DEVICE_FATAL | sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR => {
                return Some(Mishap::Endpoint(name));
            }
            _ => {}
        }
    }
}
