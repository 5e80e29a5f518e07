//! Recovers the generic arguments of a function, including those that its attribute cannot see:
//! the arguments of the surrounding `impl`, and the `Self` of a trait's default method.
//!
//! A closure inherits them all and a nested `fn` none, and their type names show it:
//!
//! ```text
//! closure  app::Repo<app::Shop>::page<20>::{{closure}}::{{closure}}
//! probe    app::Repo<_>::page::{{closure}}::__probe
//! ```
//!
//! The compiler does not promise this format. A name that has another counts as a whole, which
//! keeps instantiations apart and only stops functions from sharing entries.

/// The names that a value may depend on. `is_handle` has an element for each type and const
/// parameter of the function itself.
pub(super) fn distinguishing_names(
    closure: &'static str,
    probe: &'static str,
    is_handle: &[bool],
) -> Vec<&'static str> {
    let function = |name: &'static str| name.trim_end_matches("::{{closure}}");
    let (path, arguments) = split_arguments(function(closure));
    let declared_path = function(probe.trim_end_matches("::__probe"));

    let mut names = Vec::new();
    if path != declared_path {
        // Without the method's name, so that the methods of one `impl` share entries.
        let name = declared_path.rsplit("::").next().unwrap_or_default();
        names.push(path.strip_suffix(name).unwrap_or(path));
    }
    let is_understood = arguments.len() == is_handle.len();
    for (at, argument) in arguments.into_iter().enumerate() {
        if !(is_understood && is_handle[at]) {
            names.push(argument);
        }
    }
    names
}

/// `a::b<'_, C, D<E>>` is `a::b` with `C` and `D<E>`.
pub(super) fn split_arguments(name: &str) -> (&str, Vec<&str>) {
    let Some(open) = name.strip_suffix('>') else {
        return (name, Vec::new());
    };
    let mut arguments = Vec::new();
    let (mut end, mut depth) = (open.len(), 0_usize);
    for (at, character) in open.char_indices().rev() {
        match character {
            '>' if open[..at].ends_with('-') => {}
            '>' | ')' | ']' => depth += 1,
            '<' | '(' | '[' if depth > 0 => depth -= 1,
            ',' | '<' if depth == 0 => {
                arguments.insert(0, open[at + 1..end].trim_start());
                end = at;
                if character == '<' {
                    arguments.retain(|argument| *argument != "'_");
                    return (&name[..at], arguments);
                }
            }
            _ => {}
        }
    }
    (name, Vec::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_split_at_the_top_level_only() {
        assert_eq!(
            split_arguments("a::R<u8>::f<'_, (u8, u8), fn(u8) -> b::C<D, E>, [u8; 2]>"),
            ("a::R<u8>::f", vec!["(u8, u8)", "fn(u8) -> b::C<D, E>", "[u8; 2]"])
        );
    }

    #[test]
    fn a_name_in_another_format_counts_as_a_whole() {
        let names = distinguishing_names("a::f[u8]::{closure#0}", "a::f::__probe", &[true]);
        assert_eq!(names, ["a::f[u8]::{closure#0}"]);
    }

    #[test]
    fn no_argument_is_dropped_when_their_number_is_unexpected() {
        let names = distinguishing_names("a::f<u8, u16>::{{closure}}", "a::f::__probe", &[true]);
        assert_eq!(names, ["u8", "u16"]);
    }
}
