//! Observes hosts and carries out plans.
