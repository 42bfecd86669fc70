//! Every reduction on every element type that it is defined for.

use anyhow::Result;
use rma_core::{Element, Op};
use rma_data::Reduction;

use super::Survey;
use crate::rig::{Flavor, Rig};
use crate::table::{Table, digits, size};
use crate::timing::{self, Effort, on_origin};

const LARGE: usize = 64 << 10;

pub fn measure(survey: &mut Survey<'_>) -> Result<()> {
    let (pair, effort, sheet) = (survey.team, survey.effort, &mut survey.sheet);
    let ops: Vec<_> = Op::ALL.iter().copied().filter(|&op| op != Op::NoOp).collect();
    let names = || ["Element".to_owned()].into_iter().chain(ops.iter().map(Op::to_string));
    let mut small = Table::new(sheet.title("accumulate + flush of one element, in ns"), names());
    let subject = format!("accumulate + flush of {}, in GB/s", size(LARGE));
    let mut large = Table::new(sheet.title(&subject), names());

    // The data stays zero under every reduction, so floats never turn subnormal and slow.
    Rig::with(pair, Flavor::Allocate, LARGE, |rig| {
        rig.locked(|| {
            for &element in Element::ALL.iter().filter(|it| sheet.wants(&it.to_string())) {
                let mut rows = [vec![element.to_string()], vec![element.to_string()]];
                for &op in &ops {
                    let cells = match Reduction::new(op, element) {
                        Some(_) => figures(rig, effort, op, element)?.map(digits),
                        None => Default::default(),
                    };
                    rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
                }
                let [small_row, large_row] = rows;
                small.push(small_row);
                large.push(large_row);
            }
            Ok(())
        })
    })?;
    sheet.extras = vec![small, large];
    Ok(())
}

/// Nanoseconds for one element, and bytes per nanosecond for many.
fn figures(rig: &Rig, effort: Effort, op: Op, element: Element) -> Result<[f64; 2]> {
    let large = LARGE / element.size() * element.size();
    let mut trials = [element.size(), large].map(|bytes| {
        let trial = rig.contiguous(bytes).flushed(move |data| data.accumulate(op, element));
        on_origin(rig.team(), trial)
    });
    let timings = timing::measure(rig.team(), effort, &mut trials)?;
    Ok([timings[0].nanos, large as f64 / timings[1].nanos])
}
