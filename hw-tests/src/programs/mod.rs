//! RMA programs as data, checked against a sequential model.
//!
//! Every rank holds the whole program and runs the model itself, so it knows what each of its
//! fetches must return and what its window must hold after each epoch.

mod campaign;
mod execute;
mod form;
mod generate;
mod model;
mod program;
mod shrink;
mod value;

pub use campaign::Campaign;
pub(crate) use form::Form;
pub(crate) use generate::WORDS;
pub(crate) use program::{Epoch, Finish, Kind, Operation, Program};
pub(crate) use value::Format;
