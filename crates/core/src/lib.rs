//! The spec, rules, rendering and planning of kubeplant, as pure functions.
