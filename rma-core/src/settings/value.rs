//! Values as people type them.

use std::fmt::Display;
use std::time::Duration;

use super::nearest;

/// A kind of value. What `show` gives, `parse` reads back.
pub(super) trait Kind {
    type Value;
    fn parse(&self, text: &str) -> Result<Self::Value, String>;
    fn show(&self, value: &Self::Value) -> String;
}

/// A word that stands for `None`, or a value of another kind.
pub(super) struct Optional<K>(pub &'static str, pub K);

impl<K: Kind> Kind for Optional<K> {
    type Value = Option<K::Value>;

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        if text.eq_ignore_ascii_case(self.0) {
            return Ok(None);
        }
        self.1.parse(text).map(Some)
    }

    fn show(&self, value: &Self::Value) -> String {
        let shown = value.as_ref().map(|value| self.1.show(value));
        shown.unwrap_or_else(|| self.0.to_owned())
    }
}

/// One of a few words.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Kind for Choice<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Result<T, String> {
        let found = self.0.iter().find(|it| it.0.eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<_> = self.0.iter().map(|&(word, _)| word).collect();
            let (choices, nearest) = (words.join(", "), nearest(text, &words));
            // A word that is no slip of the finger, such as `tcp`, would be led astray.
            match strsim::damerau_levenshtein(nearest, &text.to_lowercase()) <= nearest.len() / 2 {
                true => format!("choose from {choices}; the nearest is {nearest}"),
                false => format!("choose from {choices}"),
            }
        })
    }

    fn show(&self, value: &T) -> String {
        let found = self.0.iter().find(|it| it.1 == *value);
        found.expect("every value has a word").0.to_owned()
    }
}

pub(super) struct Switch;

impl Kind for Switch {
    type Value = bool;

    fn parse(&self, text: &str) -> Result<bool, String> {
        let words = &[
            ("true", true),
            ("false", false),
            ("on", true),
            ("off", false),
            ("yes", true),
            ("no", false),
            ("1", true),
            ("0", false),
        ];
        Choice(words).parse(text)
    }

    fn show(&self, value: &bool) -> String {
        value.to_string()
    }
}

pub(super) struct Name;

impl Kind for Name {
    type Value = String;

    fn parse(&self, text: &str) -> Result<String, String> {
        if text.is_empty() || text.contains(char::is_control) {
            return Err("expected a name".to_owned());
        }
        Ok(text.to_owned())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// A whole number between two bounds, both included.
pub(super) struct Count<T>(pub T, pub T);

impl<T: Copy + Display + Ord + TryFrom<u128>> Kind for Count<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Result<T, String> {
        let &Self(min, max) = self;
        let range = format!("expected a whole number from {min} to {max}");
        let nearest = match quantity(text, &[("", 1), ("k", 1 << 10)]).map(T::try_from) {
            Ok(Ok(count)) if (min..=max).contains(&count) => return Ok(count),
            Ok(Ok(count)) => count.clamp(min, max),
            Ok(Err(_)) | Err(Flaw::TooLarge) => max,
            Err(Flaw::Negative) => min,
            Err(Flaw::Malformed) => return Err(range),
        };
        Err(format!("{range}; the nearest is {nearest}"))
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }
}

pub(super) struct Size {
    pub min: usize,
}

impl Kind for Size {
    type Value = usize;

    fn parse(&self, text: &str) -> Result<usize, String> {
        let words = [UNLIMITED, "never", "inf"];
        if words.iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Ok(usize::MAX);
        }
        at_least(self, parse_size(text)?, self.min)
    }

    fn show(&self, value: &usize) -> String {
        format_size(*value)
    }
}

pub(super) struct Time {
    pub min: Duration,
}

impl Kind for Time {
    type Value = Duration;

    fn parse(&self, text: &str) -> Result<Duration, String> {
        at_least(self, parse_duration(text)?, self.min)
    }

    fn show(&self, value: &Duration) -> String {
        match value.subsec_millis() {
            0 => format!("{} s", value.as_secs()),
            _ => format!("{} ms", value.as_millis()),
        }
    }
}

fn at_least<K: Kind<Value: Ord>>(
    kind: &K,
    value: K::Value,
    min: K::Value,
) -> Result<K::Value, String> {
    if value < min {
        return Err(format!("the least is {}", kind.show(&min)));
    }
    Ok(value)
}

const UNLIMITED: &str = "unlimited";
const SIZE_UNITS: [(&str, u128); 4] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

/// Reads a number of bytes, such as `8192`, `8k`, `8KiB`, `8 KB` or `1.5M`. Every unit is a power
/// of 1024. The error says what was expected.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let mut units = vec![("", 1), ("b", 1), ("byte", 1), ("bytes", 1)];
    let spellings = SIZE_UNITS.map(|(name, factor)| (format!("{}B", &name[..1]), factor));
    units.extend(spellings.iter().map(|(name, factor)| (&**name, *factor)));
    for (name, factor) in SIZE_UNITS {
        units.extend([1, 2, 3].map(|len| (&name[..len], factor)));
    }
    match quantity(text, &units).map(isize::try_from) {
        Ok(Ok(bytes)) => Ok(bytes.unsigned_abs()),
        Ok(Err(_)) | Err(Flaw::TooLarge) => Err(format!("the most is {} bytes", isize::MAX)),
        Err(Flaw::Negative) => Err("a size cannot be negative".to_owned()),
        Err(Flaw::Malformed) => {
            Err("expected a whole number of bytes, such as 8192, 8k or 1.5 MiB".to_owned())
        }
    }
}

/// Writes a number of bytes in the largest unit that divides it.
pub fn format_size(bytes: usize) -> String {
    let divides = |&(_, factor): &(_, u128)| bytes > 0 && (bytes as u128).is_multiple_of(factor);
    match SIZE_UNITS.into_iter().find(divides) {
        Some((name, factor)) => format!("{} {name}", bytes as u128 / factor),
        None if bytes == usize::MAX => UNLIMITED.to_owned(),
        None => bytes.to_string(),
    }
}

/// Reads a time of up to a year, such as `30`, `1.5s`, `500 ms` or `2min`. A bare number is
/// seconds. The error says what was expected.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const SECOND: u128 = 1000;
    const HOUR: u128 = 3600 * SECOND;
    let units = [
        ("ms", 1),
        ("s", SECOND),
        ("sec", SECOND),
        ("seconds", SECOND),
        ("m", 60 * SECOND),
        ("min", 60 * SECOND),
        ("minutes", 60 * SECOND),
        ("h", HOUR),
        ("", SECOND),
    ];
    match quantity(text, &units) {
        Ok(millis) if millis <= 8760 * HOUR => Ok(Duration::from_millis(millis as u64)),
        Ok(_) | Err(Flaw::TooLarge) => Err("the most is 8760 h".to_owned()),
        Err(Flaw::Negative) => Err("a time cannot be negative".to_owned()),
        Err(Flaw::Malformed) => Err("expected a time such as 30s, 500ms or 2min".to_owned()),
    }
}

enum Flaw {
    Malformed,
    Negative,
    TooLarge,
}

/// Reads a decimal number times one of `units`, or a hexadecimal one. The product must be whole.
fn quantity(text: &str, units: &[(&str, u128)]) -> Result<u128, Flaw> {
    let text = text.trim().replace('_', "");
    if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return u128::from_str_radix(digits, 16).map_err(|_| Flaw::Malformed);
    }
    let unsigned = text.trim_prefix(['+', '-']);
    let unit = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &unsigned[..unsigned.len() - unit.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let named = |it: &&(&str, u128)| it.0.eq_ignore_ascii_case(unit.trim_start());
    let &(_, factor) = units.iter().find(named).ok_or(Flaw::Malformed)?;
    let digits = [whole, fraction].concat();
    // In much of the world 4.000 is four thousand, so it must not pass for four.
    let ambiguous = factor == 1 && fraction.len() == 3;
    if digits.is_empty() || fraction.contains('.') || ambiguous {
        return Err(Flaw::Malformed);
    }
    if text.starts_with('-') {
        return Err(Flaw::Negative);
    }
    let scale = u32::try_from(fraction.len()).ok();
    let scale = scale.and_then(|places| 10_u128.checked_pow(places));
    let scale = scale.ok_or(Flaw::Malformed)?;
    let scaled = digits.parse().ok().and_then(|it| factor.checked_mul(it));
    match scaled.ok_or(Flaw::TooLarge)? {
        scaled if scaled.is_multiple_of(scale) => Ok(scaled / scale),
        _ => Err(Flaw::Malformed),
    }
}
