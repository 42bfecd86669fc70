//! Speed-ups over the best MPI library, by workload.

use anyhow::Result;
use plotters::prelude::*;

use super::{Canvas, FONT, GREY, GRID, LINE, bounds, color, legend, svg, tick};

/// A workload's name and its speed-up, which is 0 if the engine's data was wrong.
pub type SpeedUp = (&'static str, f64);

/// One panel of [`speed_ups`]: for each named set, the speed-up on each workload.
pub struct SpeedUps {
    pub title: &'static str,
    pub sets: Vec<(String, Vec<SpeedUp>)>,
}

/// Draws workloads down the side, and their speed-ups as dots on a logarithmic scale.
pub fn speed_ups(workloads: &[&str], panels: &[SpeedUps]) -> Result<String> {
    let all = panels.iter().flat_map(|panel| &panel.sets).flat_map(|set| &set.1);
    let (low, high) = bounds(all.map(|speed_up| speed_up.1).chain([0.8, 4.0]));
    let sets =
        panels.first().iter().flat_map(|it| &it.sets).map(|set| set.0.clone()).collect::<Vec<_>>();
    let chart_height = 130 + 24 * workloads.len() as u32;
    svg((640 * panels.len().max(1) as u32, chart_height + LINE * sets.len() as u32), |canvas| {
        let (above, below) = canvas.split_vertically(chart_height);
        for (area, panel) in above.split_evenly((1, panels.len())).iter().zip(panels) {
            chart(area, workloads, panel, low / 1.3..high * 1.3)?;
        }
        legend(&below, &sets)
    })
}

fn chart(
    area: &Canvas<'_>,
    workloads: &[&str],
    panel: &SpeedUps,
    range: std::ops::Range<f64>,
) -> Result<()> {
    let rows: Vec<_> = workloads.iter().rev().copied().collect();
    let count = rows.len() as i32;
    let mut chart = ChartBuilder::on(area)
        .caption(panel.title, (FONT, 20))
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(160)
        .build_cartesian_2d(range.log_scale(), -1..count)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .label_style((FONT, 14))
        .x_desc("Speed-up over the best MPI")
        .x_labels(40)
        .x_label_formatter(&|&value| tick(value, "x"))
        .y_labels(rows.len() + 2)
        .y_label_formatter(&|&row| rows.get(row as usize).unwrap_or(&"").to_string())
        .draw()?;
    chart.draw_series(LineSeries::new([(1.0, -1), (1.0, count)], GREY))?;
    for (index, (_, set)) in panel.sets.iter().enumerate() {
        // A little apart, so that equal speed-ups do not hide each other.
        let offset = (0, 4 * index as i32 - 2 * (panel.sets.len() as i32 - 1));
        chart.draw_series(set.iter().filter_map(|(workload, speed_up)| {
            let row = rows.iter().position(|known| known == workload)? as i32;
            Some(EmptyElement::at((*speed_up, row)) + Circle::new(offset, 4, color(index).filled()))
        }))?;
    }
    Ok(())
}
