//! Keeps libfabric's start-up from leaving marks on the process.
//!
//! The libraries it links install handlers for fatal signals as they load, and providers set
//! environment variables and bind the calling thread. Some settings can reach a provider only
//! through the environment.

use std::ffi::{CString, c_char, c_int};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, mem, ptr};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTERM, SIGUSR2};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const SIGNALS: [c_int; 8] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGINT, SIGTERM, SIGUSR2];

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// Puts back signal handlers, the environment and the thread's affinity when dropped.
pub struct Snapshot {
    handlers: [libc::sigaction; SIGNALS.len()],
    variables: Vec<*const c_char>,
    affinity: Option<CpuSet>,
    _turn: MutexGuard<'static, ()>,
}

impl Snapshot {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self {
            handlers: SIGNALS.map(handler),
            variables: variables(),
            affinity: sched_getaffinity(None).ok(),
            _turn: turn,
        }
    }

    /// Sets, until the snapshot is dropped, those of `defaults` that the user has not set.
    pub fn lend(&self, defaults: &[(&str, String)]) {
        let added = defaults
            .iter()
            .filter(|(name, _)| env::var_os(name).is_none())
            .filter_map(|(name, value)| CString::new(format!("{name}={value}")).ok())
            // Providers keep the pointers that `getenv` gave them.
            .map(|variable| variable.into_raw().cast_const());
        publish(variables().into_iter().chain(added).collect());
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        for (signal, before) in SIGNALS.into_iter().zip(&self.handlers) {
            if handler(signal).sa_sigaction != before.sa_sigaction {
                // SAFETY: reinstalls what the process had.
                unsafe { libc::sigaction(signal, before, ptr::null_mut()) };
            }
        }
        publish(mem::take(&mut self.variables));
        if let Some(before) = self.affinity.filter(|&set| sched_getaffinity(None) != Ok(set)) {
            // If those CPUs have been taken away meanwhile, there is nothing to put back.
            let _ = sched_setaffinity(None, &before);
        }
    }
}

fn handler(signal: c_int) -> libc::sigaction {
    // SAFETY: zero is a valid `sigaction`, and a null new action only queries.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn variables() -> Vec<*const c_char> {
    // SAFETY: `environ` is null or a null-terminated array, which nobody may change while
    // another thread reads it.
    unsafe {
        let array = environ;
        if array.is_null() {
            return Vec::new();
        }
        (0..).map(|index| *array.add(index)).take_while(|entry| !entry.is_null()).collect()
    }
}

/// Replaces the environment. Unlike `setenv`, this neither changes nor frees the old array, so
/// a thread that is inside `getenv` comes to no harm.
fn publish(mut new: Vec<*const c_char>) {
    if new != variables() {
        new.push(ptr::null());
        let array = new.leak().as_mut_ptr();
        // SAFETY: `environ` is an aligned pointer, and the array and its strings live for ever.
        // The release pairs with the dependent loads of whoever follows `environ`.
        unsafe { std::sync::atomic::AtomicPtr::from_ptr((&raw mut environ).cast()) }
            .store(array, std::sync::atomic::Ordering::Release);
    }
}
