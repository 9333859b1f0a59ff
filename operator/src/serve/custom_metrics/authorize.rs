//! Whether a user may read something, as the cluster's own authorisers see it.

use std::collections::HashMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::authenticate::User;
use super::group::{GROUP, VERSION};

const REMEMBER_FOR: Duration = Duration::from_secs(10);
/// An HPA for each of a thousand services fits. Past it, everything is asked again.
const MAX_REMEMBERED: usize = 8192;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub namespace: String,
    pub resource: String,
    pub name: String,
    pub metric: String,
}

type Review = Box<dyn Fn(User, Access) -> BoxFuture<'static, anyhow::Result<bool>> + Send + Sync>;

pub struct Authorizer {
    review: Review,
    remembered: Mutex<HashMap<(User, Access), (Instant, bool)>>,
}

impl Authorizer {
    pub fn new<F>(review: impl Fn(User, Access) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<bool>> + Send + 'static,
    {
        Self { review: Box::new(move |user, access| review(user, access).boxed()), remembered: Mutex::default() }
    }

    pub fn by_review(client: Client) -> Self {
        Self::new(move |user, access| {
            let reviews = Api::<SubjectAccessReview>::all(client.clone());
            async move {
                let answer = reviews.create(&PostParams::default(), &review(user, access)).await?;
                Ok(answer.status.is_some_and(|status| status.allowed))
            }
        })
    }

    /// An error allows nothing, and is not remembered.
    pub async fn allows(&self, user: &User, access: &Access) -> anyhow::Result<bool> {
        let key = (user.clone(), access.clone());
        let remembered = self.remembered.lock().get(&key).copied();
        if let Some((_, allowed)) = remembered.filter(|(at, _)| at.elapsed() < REMEMBER_FOR) {
            return Ok(allowed);
        }
        let allowed = tokio::time::timeout(REVIEW_TIMEOUT, (self.review)(user.clone(), access.clone())).await??;
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(key, (Instant::now(), allowed));
        Ok(allowed)
    }
}

/// The same question that the API server asks itself about this path.
fn review(user: User, access: Access) -> SubjectAccessReview {
    let attributes = ResourceAttributes {
        group: Some(GROUP.into()),
        version: Some(VERSION.into()),
        namespace: Some(access.namespace),
        resource: Some(access.resource),
        name: Some(access.name),
        subresource: Some(access.metric),
        verb: Some("get".into()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(user.name),
        uid: user.uid,
        groups: Some(user.groups),
        extra: Some(user.extra),
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    SubjectAccessReview { spec, ..SubjectAccessReview::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_remembered_briefly_for_that_user_alone_and_an_error_allows_nothing() {
        let answers = Mutex::new(vec![Ok(true), Ok(false), Err(anyhow::anyhow!("away")), Ok(false)].into_iter());
        let authorizer = Authorizer::new(move |_, _| std::future::ready(answers.lock().next().unwrap()));
        let ask = async |name: &str| {
            let user = User { name: name.into(), ..User::default() };
            authorizer.allows(&user, &Access::default()).await.ok()
        };
        assert_eq!([ask("a").await, ask("a").await, ask("b").await], [Some(true), Some(true), Some(false)]);
        tokio::time::advance(REMEMBER_FOR).await;
        assert_eq!([ask("a").await, ask("a").await], [None, Some(false)]);
    }
}
