//! The `rma` command.

fn main() {}
