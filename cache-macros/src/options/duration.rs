//! Durations: `30`, `"250ms"` or an expression.

use std::time;

use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprLit, Lit, Result, UnOp};

use super::ungrouped;

pub enum Duration {
    Literal(time::Duration),
    Computed(Box<Expr>),
}

pub enum Ttl {
    Fixed(Duration),
    FromValue(Box<Expr>),
}

impl Duration {
    pub fn parse_or_forever(input: ParseStream) -> Result<Self> {
        let expr = input.parse()?;
        match literal(&expr) {
            Some(Lit::Str(text)) if text.value() == "forever" => {
                Ok(Self::Literal(time::Duration::MAX))
            }
            _ => Self::from_expr(&expr),
        }
    }

    fn from_expr(expr: &Expr) -> Result<Self> {
        const FORMS: &str = "write whole seconds (`30`), a string (`\"250ms\"`) or a `Duration`";
        let message = match (literal(expr), ungrouped(expr)) {
            (Some(Lit::Int(seconds)), _) if matches!(seconds.suffix(), "" | "u64") => {
                match seconds.base10_parse() {
                    Ok(seconds) => return Ok(Self::Literal(time::Duration::from_secs(seconds))),
                    Err(_) => format!("this is out of range for a duration; {FORMS}"),
                }
            }
            (Some(Lit::Str(text)), _) if text.value() == "forever" => {
                "only `stale` can be \"forever\"; write a duration such as \"30days\"".to_owned()
            }
            (Some(Lit::Str(text)), _) => match parse_text(&text.value()) {
                Ok(duration) => return Ok(Self::Literal(duration)),
                Err(message) => message,
            },
            (Some(_), _) => format!("this is not a duration; {FORMS}"),
            (None, Expr::Unary(unary)) if matches!(unary.op, UnOp::Neg(_)) => {
                format!("a duration cannot be negative; {FORMS}")
            }
            (None, Expr::Closure(_)) => format!("only `ttl` can be a closure; {FORMS}"),
            (None, _) => return Ok(Self::Computed(Box::new(expr.clone()))),
        };
        Err(Error::new_spanned(expr, message))
    }
}

impl Parse for Duration {
    fn parse(input: ParseStream) -> Result<Self> {
        Self::from_expr(&input.parse()?)
    }
}

impl Parse for Ttl {
    fn parse(input: ParseStream) -> Result<Self> {
        let expr = input.parse()?;
        if let Expr::Closure(_) = ungrouped(&expr) {
            return Ok(Self::FromValue(Box::new(expr)));
        }
        match Duration::from_expr(&expr)? {
            Duration::Literal(time::Duration::ZERO) => Err(Error::new_spanned(
                expr,
                "a `ttl` of zero would store nothing; give values a life, such as `ttl = 30`",
            )),
            duration => Ok(Self::Fixed(duration)),
        }
    }
}

/// Refuses what `humantime` would read otherwise than many people do.
fn parse_text(text: &str) -> std::result::Result<time::Duration, String> {
    let duration = humantime::parse_duration(text)
        .map_err(|error| format!("this is not a duration: {error}"))?;
    let words: Vec<_> = text.split_whitespace().collect();
    let is_digit = |c: char| c.is_ascii_digit();
    // No other unit has a capital letter.
    if text.contains('M') {
        let (minutes, months) = (text.replace('M', "m"), text.replace('M', "months"));
        Err(format!("`M` is easily misread; write {minutes:?} for minutes, or {months:?}"))
    } else if words
        .windows(2)
        .any(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit))
    {
        Err("two numbers in a row would be read as one; give each a unit, as in \"1m 30s\"".into())
    } else {
        Ok(duration)
    }
}

fn literal(expr: &Expr) -> Option<&Lit> {
    match ungrouped(expr) {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}
