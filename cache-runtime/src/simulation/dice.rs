//! Random choices, from the source that the cache itself draws from.

use crate::base::random::random_range;

pub(super) fn one_in(times: u32) -> bool {
    random_range(0..times) == 0
}

pub(super) fn pick<T: Clone>(choices: &[T]) -> T {
    choices[random_range(0..choices.len())].clone()
}

/// Each choice is as likely as the weight before it.
pub(super) fn weighted<T: Clone>(choices: &[(u32, T)]) -> T {
    let mut point = random_range(0..choices.iter().map(|(weight, _)| weight).sum::<u32>());
    let is_chosen =
        |(weight, _): &&(u32, T)| point.checked_sub(*weight).map(|it| point = it).is_none();
    choices.iter().find(is_chosen).expect("the point is below the sum").1.clone()
}

pub(super) fn shuffle<T>(items: &mut [T]) {
    for last in 1..items.len() {
        items.swap(last, random_range(0..=last));
    }
}
