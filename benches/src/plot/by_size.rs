//! Latency or bandwidth by size.

use anyhow::Result;
use plotters::prelude::*;

use super::{Canvas, FONT, GREY, GRID, LINE, bounds, color, legend, svg, tick};
use crate::osu::{Benchmark, Point, Report, Series};
use crate::table::{self, name};

/// A series, and where it comes from.
type Curve<'a> = (&'a str, &'a Series);

/// Draws each benchmark of `report` by size, with its floor and its changes of protocol, and the
/// same benchmark from each of the named `earlier` reports.
pub fn by_size(report: &Report, earlier: &[(String, Report)]) -> Result<String> {
    let mut benchmarks: Vec<_> = report.series.iter().map(|s| s.plan.benchmark).collect();
    benchmarks.dedup();
    let curves = |&benchmark: &Benchmark| -> Vec<Curve<'_>> {
        let earlier = earlier.iter().map(|(source, report)| (source.as_str(), report));
        let reports = [("this run", report)].into_iter().chain(earlier);
        let all =
            reports.flat_map(|(source, report)| report.series.iter().map(move |s| (source, s)));
        all.filter(|(_, series)| series.plan.benchmark == benchmark).collect()
    };
    let panels: Vec<_> = benchmarks.iter().map(curves).collect();

    let columns = panels.len().clamp(1, 3);
    let rows = panels.len().div_ceil(columns).max(1);
    let (width, chart_height) = if columns == 1 { (900, 500) } else { (640, 380) };
    let height = chart_height + LINE * (panels.iter().map(Vec::len).max().unwrap_or(0) as u32 + 2);
    svg((width * columns as u32, height * rows as u32), |canvas| {
        for (panel, curves) in canvas.split_evenly((rows, columns)).iter().zip(&panels) {
            let (above, below) = panel.split_vertically(chart_height);
            chart(&above, curves)?;
            key(&below, curves)?;
        }
        Ok(())
    })
}

fn position(point: &Point) -> f64 {
    (point.size as f64).log2()
}

fn values(series: &Series) -> impl Iterator<Item = (f64, f64)> + Clone {
    series.points.iter().map(|point| (position(point), point.value))
}

fn floors(series: &Series) -> impl Iterator<Item = (f64, f64)> + Clone {
    series.points.iter().filter_map(|point| Some((position(point), point.floor.as_ref()?.value)))
}

/// The last point of each protocol but the last, with the first of the next.
fn changes(series: &Series) -> impl Iterator<Item = &[Point; 2]> {
    series.points.array_windows().filter(|[before, after]| before.protocol != after.protocol)
}

/// The first curve is this run's, and has its protocols named.
fn chart(canvas: &Canvas<'_>, curves: &[Curve<'_>]) -> Result<()> {
    let points = || curves.iter().flat_map(|(_, series)| values(series).chain(floors(series)));
    let (left, right) = bounds(points().map(|point| point.0));
    let (low, high) = bounds(points().map(|point| point.1));
    let (left, right) = (left.floor() - 0.5, right.ceil() + 0.5);
    // The headroom is for the names of the protocols.
    let (low, high) = (low / 2.0, high * (high / low).powf(0.2).max(2.5));
    let stride = ((right - left) * 75.0 / f64::from(canvas.dim_in_pixel().0)).ceil();
    let own = curves[0].1;

    let mut chart = ChartBuilder::on(canvas)
        .caption(name(own.plan.benchmark), (FONT, 22))
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(72)
        .build_cartesian_2d(left..right, (low..high).log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .label_style((FONT, 14))
        .x_desc("Size")
        .y_desc(own.plan.benchmark.quantity())
        .x_labels((right - left) as usize + 1)
        .x_label_formatter(&|&power| match (power - left.ceil()) % stride == 0.0 {
            true => table::size(power.exp2() as usize),
            false => String::new(),
        })
        .y_label_formatter(&|&value| tick(value, ""))
        .draw()?;

    let borders =
        changes(own).map(|[before, after]| (position(before).midpoint(position(after)), after));
    for (index, (x, first)) in [(left, &own.points[0])].into_iter().chain(borders).enumerate() {
        if index > 0 {
            chart.draw_series(DashedLineSeries::new([(x, low), (x, high)], 3, 4, GREY.into()))?;
        }
        // On alternate lines, since a protocol may hold only one size.
        let (offset, font) =
            ((6, 4 + 16 * (index as i32 % 2)), (FONT, 15).into_font().color(&GREY));
        chart.draw_series([
            EmptyElement::at((x, high)) + Text::new(first.protocol.clone(), offset, font)
        ])?;
    }

    for (index, (_, series)) in curves.iter().enumerate().rev() {
        let (strong, pale) = (color(index), color(index).mix(0.35));
        chart.draw_series(
            LineSeries::new(floors(series), pale.filled().stroke_width(2)).point_size(2),
        )?;
        chart.draw_series(
            LineSeries::new(values(series), strong.filled().stroke_width(2)).point_size(3),
        )?;
        let ring = |[_, first]: &[Point; 2]| Circle::new((position(first), first.value), 8, strong);
        chart.draw_series(changes(series).map(ring))?;
    }
    Ok(())
}

fn key(area: &Canvas<'_>, curves: &[Curve<'_>]) -> Result<()> {
    let label = |(source, Series { plan, transport, .. }): &Curve<'_>| {
        let choices = [name(plan.window), name(plan.sync), name(plan.datatype)].join(", ");
        format!("{source}: {transport}, {choices}")
    };
    legend(area, &curves.iter().map(label).collect::<Vec<_>>())?;
    let has_floor = curves.iter().any(|(_, series)| floors(series).next().is_some());
    let has_change = curves.iter().any(|(_, series)| changes(series).next().is_some());
    let notes = [(has_floor, "Pale: the floor. "), (has_change, "Ringed: a new protocol.")];
    let notes: String =
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
    let font = (FONT, 14).into_font().color(&GREY);
    Ok(area.draw(&Text::new(notes, (44, (curves.len() as u32 * LINE) as i32), font))?)
}
