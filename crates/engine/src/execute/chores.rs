//! The quick actions that are one request each. Those in a row cross the network together.

use std::collections::VecDeque;

use futures_util::future::join_all;
use kubeplant_core::plan::{Action, Content, Verb};
use kubeplant_protocol::{FileOp, Request, Response};

use super::Job;
use super::action::{command_for, systemctl};
use crate::failure::{Failure, Result};
use crate::remote::{checked, unexpected};

/// Whether the request did its work.
fn judge(request: &Request, response: Response) -> Result {
    match request {
        Request::Run(command) => checked(&command.argv, response).map(drop),
        _ => Ok(()),
    }
}

impl Job<'_> {
    /// Whether the action's request can be made before the actions ahead of it are done.
    fn can_go_ahead(&self, action: &Action) -> bool {
        match action {
            Action::Write(file) => match &file.content {
                Content::Text(_) | Content::Secret(_) => true,
                Content::Public(credential) | Content::Key(credential) => {
                    self.run.control.keyring.needs_no_host(credential)
                }
                _ => false,
            },
            Action::Run(run) => run.is_quick,
            Action::Systemctl(verb, _) => matches!(verb, Verb::Reload | Verb::Enable | Verb::Start),
            Action::Directory { .. } | Action::Link { .. } | Action::Remove(_) | Action::Sysctl { .. } => {
                true
            }
            _ => false,
        }
    }

    async fn request_for(&self, action: &Action) -> Result<Request> {
        Ok(Request::File(match action.clone() {
            Action::Write(file) => self.writing(file).await?,
            Action::Directory { path, mode, owner } => FileOp::Directory { path, mode, owner },
            Action::Link { path, target } => FileOp::Link { path, target },
            Action::Remove(path) => FileOp::Remove { path },
            Action::Sysctl { name, value } => FileOp::Sysctl { name, value },
            Action::Run(run) => return Ok(Request::Run(command_for(run, 120))),
            Action::Systemctl(verb, unit) => return Ok(Request::Run(systemctl(verb, unit))),
            _ => return Err(Failure::new("the action is not one request")),
        }))
    }

    pub(super) async fn chore(&self, action: &Action) -> Result {
        let request = self.request_for(action).await?;
        judge(&request, self.remote.quickly(request.clone()).await?)
    }

    /// Carries out the chores that `actions` begin with, if there are several, up to the first that fails.
    /// Returns what came of each.
    pub(super) async fn chores(&self, actions: &[Action]) -> VecDeque<Result> {
        let chores = actions.iter().take_while(|action| self.can_go_ahead(action));
        let made = join_all(chores.map(|action| self.request_for(action))).await;
        let requests: Vec<Request> = made.into_iter().map_while(Result::ok).collect();
        if requests.len() < 2 {
            return VecDeque::new();
        }
        match self.remote.quickly(Request::InOrder(requests.clone())).await {
            Ok(Response::Each(answers)) => {
                requests.iter().zip(answers).map(|(request, answer)| judge(request, answer?)).collect()
            }
            other => [other.and(Err(unexpected()))].into(),
        }
    }
}
