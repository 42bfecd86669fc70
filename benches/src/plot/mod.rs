//! Results as SVG.

mod by_size;
mod speed_ups;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

pub use self::by_size::by_size;
pub(crate) use self::speed_ups::{SpeedUp, SpeedUps, speed_ups};

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const FONT: &str = "sans-serif";
const GREY: RGBColor = RGBColor(90, 90, 90);
const GRID: RGBColor = RGBColor(228, 228, 228);

/// The height of a line of a legend.
const LINE: u32 = 20;

/// First Okabe and Ito's colours, which colour-blind readers can tell apart.
fn color(index: usize) -> RGBAColor {
    let colors = [
        (0, 114, 178),
        (213, 94, 0),
        (0, 158, 115),
        (204, 121, 167),
        (230, 159, 0),
        (86, 180, 233),
    ];
    match colors.get(index) {
        Some(&(red, green, blue)) => RGBColor(red, green, blue).to_rgba(),
        None => HSLColor((index as f64 * 0.618).fract(), 0.6, 0.3).to_rgba(),
    }
}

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

/// Lists the labels, each beside its [`color`], in an area of their own so that they hide no data.
fn legend(area: &Canvas<'_>, labels: &[String]) -> Result<()> {
    let room = (area.dim_in_pixel().0 as usize - 60) / 7;
    for (index, label) in labels.iter().enumerate() {
        let y = (index as u32 * LINE) as i32;
        area.draw(&Circle::new((30, y + 6), 5, color(index).filled()))?;
        area.draw(&Text::new(printable(label, room), (44, y), (FONT, 14)))?;
    }
    Ok(())
}

/// At most `room` characters that XML can hold. The SVG writer escapes the markup among them.
fn printable(text: &str, room: usize) -> String {
    let is_barred = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let text: Vec<_> = text.chars().map(|c| if is_barred(c) { ' ' } else { c }).collect();
    match text.len() > room {
        true => text[..room / 2]
            .iter()
            .chain(&['…'])
            .chain(&text[text.len() + 1 - room / 2..])
            .collect(),
        false => text.iter().collect(),
    }
}

fn bounds(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

/// The label of a tick on a logarithmic axis. Only those that start with 1, 2 or 5 have room.
fn tick(value: f64, unit: &str) -> String {
    match format!("{value:.0e}").as_bytes()[0] {
        // The narrower type drops the noise of binary fractions.
        b'1' | b'2' | b'5' => format!("{}{unit}", value as f32),
        _ => String::new(),
    }
}
