//! "Did you mean" for misspelt names.

/// The rest of an error about the unknown `name`: the likeliest of `known`, or else all of them.
pub fn alternatives(name: &str, known: &[&str]) -> String {
    let tolerance = name.len().div_ceil(3);
    let closest = known
        .iter()
        .map(|candidate| (strsim::damerau_levenshtein(name, candidate), candidate))
        .filter(|&(distance, _)| distance <= tolerance)
        .min_by_key(|&(distance, _)| distance);
    match (closest, known) {
        (Some((_, candidate)), _) => format!("did you mean `{candidate}`?"),
        (None, []) => "there is none to choose from".to_owned(),
        (None, [only]) => format!("expected `{only}`"),
        (None, _) => format!("expected one of `{}`", known.join("`, `")),
    }
}
