//! Layouts, element types and the copy and reduce kernels of the RMA engine.
