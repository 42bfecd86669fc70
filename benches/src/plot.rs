//! Results as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::compare::SpeedUp;
use crate::osu::{Benchmark, Report, Series, name};
use crate::table;

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const FONT: &str = "sans-serif";

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLORS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const GREY: RGBColor = RGBColor(90, 90, 90);
const GRID: RGBColor = RGBColor(228, 228, 228);

fn svg(size: (u32, u32), draw: impl FnOnce(&Canvas<'_>) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    {
        let canvas = SVGBackend::with_string(&mut text, size).into_drawing_area();
        canvas.fill(&WHITE)?;
        draw(&canvas)?;
        canvas.present()?;
    }
    Ok(text)
}

/// Draws each benchmark of `report` by size, with its floor and its changes of protocol, and the
/// same benchmark from each of the named `earlier` reports.
pub fn by_size(report: &Report, earlier: &[(String, Report)]) -> Result<String> {
    let mut benchmarks: Vec<_> = report.series.iter().map(|s| s.plan.benchmark).collect();
    benchmarks.dedup();
    let columns = benchmarks.len().clamp(1, 3);
    let rows = benchmarks.len().div_ceil(columns).max(1);
    let (width, height) = if columns == 1 { (900, 540) } else { (640, 420) };
    svg((width * columns as u32, height * rows as u32), |canvas| {
        let panels = canvas.split_evenly((rows, columns));
        let mut panels = panels.iter().zip(benchmarks);
        panels.try_for_each(|(canvas, benchmark)| panel(canvas, benchmark, report, earlier))
    })
}

/// A line, with the sizes as powers of two.
struct Curve {
    label: String,
    points: Vec<(f64, f64)>,
    is_floor: bool,
}

fn position(size: usize) -> f64 {
    (size as f64).log2()
}

fn curves(source: &str, series: &Series) -> impl Iterator<Item = Curve> {
    let (plan, points) = (&series.plan, series.points.iter());
    let choices = [name(plan.window), name(plan.sync), name(plan.datatype)].join(", ");
    let label = format!("{source}: {}, {choices}", series.transport);
    let values = points.clone().map(|point| (position(point.size), point.value)).collect();
    let floors = points.filter_map(|p| Some((position(p.size), p.floor.as_ref()?.value))).collect();
    let curves = [
        Curve { label, points: values, is_floor: false },
        Curve { label: format!("{source}: floor"), points: floors, is_floor: true },
    ];
    curves.into_iter().filter(|curve| !curve.points.is_empty())
}

fn panel(
    canvas: &Canvas<'_>,
    benchmark: Benchmark,
    report: &Report,
    earlier: &[(String, Report)],
) -> Result<()> {
    let sources = earlier.iter().map(|(name, report)| (name.as_str(), report));
    let sources = [("this run", report)].into_iter().chain(sources);
    let series = sources.flat_map(|(name, report)| report.series.iter().map(move |s| (name, s)));
    let series: Vec<_> = series.filter(|(_, series)| series.plan.benchmark == benchmark).collect();
    let colored = series.iter().zip(COLORS.iter().cycle());
    let curves: Vec<_> = colored
        .flat_map(|(&(name, series), &color)| curves(name, series).map(move |c| (c, color)))
        .collect();

    let points = || curves.iter().flat_map(|(curve, _)| &curve.points);
    let (left, right) = bounds(points().map(|point| point.0));
    let (low, high) = bounds(points().map(|point| point.1));
    let (left, right) = (left.floor() - 0.5, right.ceil() + 0.5);
    // The headroom is for the names of the protocols.
    let (low, high) = (low / 2.0, high * 1.5 * (high / low).powf(0.1).max(1.5));
    let stride = ((right - left) / 12.0).ceil() as usize;
    let ticks = (left.ceil() as u32..=right as u32).step_by(stride).map(f64::from);

    let mut chart = ChartBuilder::on(canvas)
        .caption(name(benchmark), (FONT, 22))
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(72)
        .build_cartesian_2d(left..right, (low..high).log_scale())?;
    let ticks: Vec<_> = ticks.collect();
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .label_style((FONT, 14))
        .x_desc("Size")
        .y_desc(benchmark.quantity())
        .x_labels((right - left) as usize + 1)
        .x_label_formatter(&|&power| match ticks.contains(&power) {
            true => table::size(power.exp2() as usize),
            false => String::new(),
        })
        .y_label_formatter(&|&value| axis_number(value))
        .draw()?;

    let mut previous: Option<&crate::osu::Point> = None;
    for point in &series[0].1.points {
        if previous.is_none_or(|previous| previous.protocol != point.protocol) {
            let x =
                previous.map_or(left, |p| f64::midpoint(position(p.size), position(point.size)));
            chart.draw_series(DashedLineSeries::new([(x, low), (x, high)], 3, 4, GREY.into()))?;
            let font = (FONT, 15).into_font().color(&GREY);
            let label = Text::new(point.protocol.clone(), (6, 4), font);
            chart.draw_series([EmptyElement::at((x, high)) + label])?;
        }
        previous = Some(point);
    }

    for (curve, color) in &curves {
        let style =
            if curve.is_floor { color.mix(0.4).stroke_width(2) } else { color.stroke_width(2) };
        let points = curve.points.iter().copied();
        let radius = if curve.is_floor { 2 } else { 3 };
        chart.draw_series(points.clone().map(|at| Circle::new(at, radius, style.filled())))?;
        chart
            .draw_series(LineSeries::new(points, style))?
            .label(curve.label.replace(char::is_control, " "))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let has_room_below = benchmark.is_bandwidth() || right - left < 4.0;
    chart
        .configure_series_labels()
        .position(match has_room_below {
            true => SeriesLabelPosition::LowerRight,
            false => SeriesLabelPosition::Coordinate(8, 26),
        })
        .label_font((FONT, 14))
        .background_style(WHITE.mix(0.8))
        .draw()?;
    Ok(())
}

fn bounds(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

/// A round number without trailing zeros or the noise of binary fractions.
fn axis_number(value: f64) -> String {
    (value as f32).to_string()
}

/// One panel of [`speed_ups`]: for each named set, the speed-up on each workload.
pub(crate) struct SpeedUps {
    pub title: &'static str,
    pub sets: Vec<(String, Vec<SpeedUp>)>,
}

/// Draws workloads down the side, and their speed-ups as dots on a logarithmic scale.
pub(crate) fn speed_ups(panels: &[SpeedUps]) -> Result<String> {
    let all = || panels.iter().flat_map(|panel| &panel.sets).flat_map(|set| &set.1);
    let mut workloads: Vec<&str> = Vec::new();
    for (workload, _) in all() {
        if !workloads.contains(workload) {
            workloads.push(workload);
        }
    }
    workloads.reverse();
    let (low, high) = bounds(all().map(|speed_up| speed_up.1).chain([0.8, 4.0]));
    let count = workloads.len() as i32;
    svg((620 * panels.len().max(1) as u32, 130 + 22 * count as u32), |canvas| {
        for (canvas, panel) in canvas.split_evenly((1, panels.len())).iter().zip(panels) {
            let mut chart = ChartBuilder::on(canvas)
                .caption(panel.title, (FONT, 20))
                .margin(14)
                .x_label_area_size(44)
                .y_label_area_size(150)
                .build_cartesian_2d((low / 1.3..high * 1.3).log_scale(), -1..count)?;
            chart
                .configure_mesh()
                .light_line_style(TRANSPARENT)
                .bold_line_style(GRID)
                .label_style((FONT, 14))
                .x_desc("Speed-up over the best MPI")
                .x_labels(20)
                .x_label_formatter(&|&value| match format!("{value:.0e}").as_bytes()[0] {
                    b'1' | b'2' | b'5' => format!("{}x", axis_number(value)),
                    _ => String::new(),
                })
                .y_labels(workloads.len() + 2)
                .y_label_formatter(&|&row| workloads.get(row as usize).unwrap_or(&"").to_string())
                .draw()?;
            chart.draw_series(LineSeries::new([(1.0, -1), (1.0, count)], GREY))?;
            for ((label, set), color) in panel.sets.iter().zip(COLORS) {
                let style = color.mix(0.8).filled();
                let dots = set.iter().filter_map(|(workload, speed_up)| {
                    let row = workloads.iter().position(|known| known == workload)?;
                    Some(Circle::new((*speed_up, row as i32), 5, style))
                });
                chart.draw_series(dots)?.label(label).legend(move |at| Circle::new(at, 5, style));
            }
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::UpperRight).label_font((FONT, 14));
            legend.background_style(WHITE.mix(0.8)).border_style(GRID).draw()?;
        }
        Ok(())
    })
}
