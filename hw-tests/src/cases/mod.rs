//! The cases, by topic. Each works with any number of ranks unless it says what it needs.

mod atomicity;
mod bad_input;
mod bursts;
mod children;
mod dynamic;
mod epochs;
mod layouts;
mod locks;
mod notification;
mod operations;
mod overtaking;
mod progress;
mod protocols;
mod requests;
mod resources;
mod teams;
mod threads;
mod windows;

use crate::harness::Case;

pub(crate) const GROUPS: &[(&str, &[Case])] = &[
    ("teams", teams::CASES),
    ("windows", windows::CASES),
    ("operations", operations::CASES),
    ("layouts", layouts::CASES),
    ("epochs", epochs::CASES),
    ("locks", locks::CASES),
    ("atomicity", atomicity::CASES),
    ("bursts", bursts::CASES),
    ("requests", requests::CASES),
    ("notification", notification::CASES),
    ("dynamic", dynamic::CASES),
    ("overtaking", overtaking::CASES),
    ("threads", threads::CASES),
    ("progress", progress::CASES),
    ("children", children::CASES),
    ("protocols", protocols::CASES),
    ("bad_input", bad_input::CASES),
    ("resources", resources::CASES),
];
