//! What a target tells origins about its window.

use bytemuck::{Pod, Zeroable};
use rma_fabric::Remote;
use rma_shm::Place;

use crate::registration::Registration;

/// A range of a process's memory, with every way to reach it.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Memory {
    /// Its address in its owner.
    pub address: usize,
    pub size: usize,
    pub place: Place,
    registered: u64,
    remote_address: u64,
    remote_key: u64,
}

impl Memory {
    pub fn new(base: *mut u8, size: usize, place: Option<Place>) -> Self {
        Self {
            address: base.expose_provenance(),
            size,
            place: place.unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Its first byte, for its owner.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The same memory, open to the network through `registration`.
    pub fn registered(self, registration: &Registration) -> Self {
        self.known_as(registration.remote(self.address))
    }

    /// The same memory, whose first byte the network has this name for.
    pub fn known_as(self, Remote { address, key }: Remote) -> Self {
        Self { registered: 1, remote_address: address, remote_key: key, ..self }
    }

    /// The network's name for the byte at `offset`, which wraps around.
    #[inline]
    pub fn remote(&self, offset: usize) -> Option<Remote> {
        let address = self.remote_address.wrapping_add(offset as u64);
        (self.registered != 0).then_some(Remote { address, key: self.remote_key })
    }

    /// Whether a neighbour can reach all of it by loads and stores.
    pub fn is_mappable(&self) -> bool {
        self.size == 0 || self.place.is_shared()
    }
}

/// One rank's part of a window.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Description {
    /// Empty, at address 0, if the window is dynamic. Its name on the network is then the anchor's.
    pub memory: Memory,
    pub control: Place,
    pub disp_unit: usize,
    /// What records call the window.
    pub slot: u32,
    pub notifications: u32,
}
