//! What takes several OS processes to show: stampedes, crashes and random histories.

mod crashes;
mod history;
mod holders;
mod stampede;
mod worker;
