//! Shared segments, rings and cross-memory copies for the RMA engine.
