//! Why a value is not stored, in words that quote no part of it.

use std::fmt::{self, Display};

use super::depth::MAX_DEPTH;

/// A cause, and the part of the value where it lies. It is also the error of the encoder and the
/// decoder, and boxed so that their results stay small.
#[derive(Debug, PartialEq, Eq)]
pub struct Refusal(Box<(Cause, Path)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    TooLarge,
    TooDeep,
    Panicked,
    Unwritable,
    Unreadable,
    MissingField,
    Skipped,
    OtherVariant,
    Changed,
    /// `PartialEq` finds a difference, and `Debug` shows none.
    Unequal,
    /// `PartialEq` finds a difference, and there is no `Debug`.
    UnequalWithoutDebug,
    NanWithoutDebug,
    /// Only `Debug` could find a difference, and it hides a part.
    Hidden,
    /// The same, for a field that serde may skip and that `Debug` prints as a mere word.
    MaybeSkipped,
}

/// The way from a value to one of its parts.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Path(pub(super) Vec<Step>);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Field(String),
    Index(usize),
    /// A member of a map or a set. Its key is data, so it is left out.
    Entry,
}

impl Refusal {
    #[cold]
    pub(super) fn at(path: Path, cause: Cause) -> Self {
        Self(Box::new((cause, path)))
    }

    pub(super) fn cause(&self) -> Cause {
        self.0.0
    }

    pub(super) fn path(&self) -> &Path {
        &self.0.1
    }

    pub(super) fn with_cause(mut self, cause: Cause) -> Self {
        self.0.0 = cause;
        self
    }

    /// Makes the path start one level further out.
    #[cold]
    pub(super) fn within(mut self, step: Step) -> Self {
        // These two are about the whole value.
        if !matches!(self.cause(), Cause::TooLarge | Cause::TooDeep) {
            self.0.1.0.insert(0, step);
        }
        self
    }

    #[cold]
    pub(super) fn within_field(self, name: &'static str) -> Self {
        self.within(Step::Field(name.to_owned()))
    }
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self::at(Path::default(), cause)
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, part) = &*self.0;
        match cause {
            Cause::TooLarge => write!(f, "it is larger than `max_value_bytes`"),
            Cause::TooDeep => {
                write!(f, "it nests more than {MAX_DEPTH} structs, collections and variants")
            }
            Cause::Panicked => write!(f, "its serde, `PartialEq` or `Debug` code panicked"),
            Cause::Unwritable => write!(f, "`Serialize` fails on {part}"),
            Cause::Unreadable => {
                write!(f, "`Deserialize` rejects what `Serialize` writes for {part}")
            }
            Cause::MissingField => {
                write!(f, "`Deserialize` requires {part}, which `Serialize` does not write")
            }
            Cause::Skipped => write!(
                f,
                "{part} would be lost: `Serialize` writes no field of that name; \
                 look for `#[serde(skip)]`"
            ),
            Cause::OtherVariant => write!(
                f,
                "{part} would come back as another variant; \
                 an untagged enum is read as the first one that fits"
            ),
            Cause::Changed => write!(
                f,
                "{part} would come back changed: its `Serialize` or `Deserialize` does not keep \
                 it exactly, as when a time is rounded to whole seconds"
            ),
            Cause::Unequal => {
                write!(f, "it would come back unequal, in something that `Debug` hides of {part}")
            }
            Cause::UnequalWithoutDebug => {
                write!(f, "it would come back unequal; derive `Debug` to learn in which field")
            }
            Cause::NanWithoutDebug => write!(
                f,
                "it does not equal itself, as when it holds a NaN; derive `Debug` to have it checked"
            ),
            Cause::MaybeSkipped => write!(
                f,
                "{part} cannot be checked: `Serialize` writes no field of that name, and `Debug` \
                 shows only a word for it; implement `PartialEq`"
            ),
            Cause::Hidden => write!(
                f,
                "{part} cannot be checked, as `Debug` hides some of it; \
                 implement `PartialEq`, and keep NaN out of the value"
            ),
        }
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("the value");
        }
        f.write_str("`")?;
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name) if position == 0 => f.write_str(name)?,
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Entry => f.write_str("[_]")?,
            }
        }
        f.write_str("`")
    }
}

impl std::error::Error for Refusal {}

// Serde's own messages are dropped, as they can quote the value.

impl serde::ser::Error for Refusal {
    fn custom<T: Display>(_: T) -> Self {
        Cause::Unwritable.into()
    }
}

impl serde::de::Error for Refusal {
    fn custom<T: Display>(_: T) -> Self {
        Cause::Unreadable.into()
    }

    fn missing_field(name: &'static str) -> Self {
        Self::from(Cause::MissingField).within_field(name)
    }
}
