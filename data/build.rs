//! Compiles the arithmetic on the floating-point types that C has and Rust lacks.

fn main() {
    const SOURCE: &str = "src/kernel/wide.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    // Without contraction, a product rounds alike on machines with and without fused multiply-add.
    cc::Build::new().file(SOURCE).std("gnu11").flag("-ffp-contract=off").compile("rma_wide");
}
