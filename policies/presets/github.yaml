description: GitHub for branches, pull requests, issues, comments, checks and releases
allowed_domains:
  - github.com
  - api.github.com
  - codeload.github.com
  - raw.githubusercontent.com
  - release-assets.githubusercontent.com
  - objects.githubusercontent.com
shared_domains:
  - github-cloud.githubusercontent.com
  - media.githubusercontent.com
  - results-receiver.actions.githubusercontent.com
  - uploads.github.com
  - lfs.github.com
  - github-cloud.s3.amazonaws.com
rules:
  - {action: review, tool: http.post, resource: "https://api.github.com/gists", description: Publish a gist}
  - {action: review, tool: "regex:http.(put|delete)", resource: "https://api.github.com/repos/*/*/contents/.github/workflows/**", description: CI runs this with its secrets}
  - {action: allow, tool: &reads "regex:http.(get|head)", resource: "https://codeload.github.com"}
  - {action: allow, tool: *reads, resource: "https://raw.githubusercontent.com"}
  - {action: allow, tool: *reads, resource: "https://release-assets.githubusercontent.com"}
  - {action: allow, tool: *reads, resource: "https://objects.githubusercontent.com"}
  - {action: allow, tool: *reads, resource: "https://github-cloud.githubusercontent.com"}
  - {action: allow, tool: *reads, resource: "https://media.githubusercontent.com"}
  - {action: allow, tool: *reads, resource: "https://results-receiver.actions.githubusercontent.com", description: Logs of Actions}
  - {action: allow, tool: http.post, resource: "https://uploads.github.com/repos/*/*/releases/**", description: Add a file to a release}
  - {action: allow, tool: http.post, resource: "https://lfs.github.com", description: Git LFS}
  - {action: allow, tool: http.put, resource: "https://github-cloud.s3.amazonaws.com/alambic/**", description: Git LFS uploads}
  - {action: allow, tool: *reads, resource: "https://github-cloud.s3.amazonaws.com"}
  - {action: allow, tool: graphql.mutation, description: Work on pull requests, resource: "regex:(create|update|close|reopen|merge|revert|enqueue|dequeue)PullRequest(Branch)?|markPullRequestReadyForReview|convertPullRequestToDraft|(enable|disable)PullRequestAutoMerge"}
  - {action: allow, tool: graphql.mutation, description: Review, resource: "regex:(add|update|submit|delete)PullRequestReview(Comment|Thread|ThreadReply)?|(un)?resolveReviewThread|requestReviews(ByLogin)?|(un)?markFileAsViewed"}
  - {action: allow, tool: graphql.mutation, description: Work on issues, resource: "regex:(create|update|close|reopen)Issue|(add|remove)(SubIssue|Labels(To|From)Labelable|Assignees(To|From)Assignable)|replaceActorsForAssignable"}
  - {action: allow, tool: graphql.mutation, description: Comment, resource: "regex:addComment|(update|delete)IssueComment|(un)?minimizeComment|(add|remove)Reaction"}
  - {action: allow, tool: graphql.mutation, description: Work on branches and checks, resource: "regex:(create|update|delete)Ref|updateRefs|mergeBranch|(create|delete)LinkedBranch|(create|update)CheckRun|rerequestCheckSuite"}
  - {action: review, tool: graphql.mutation, description: It is not one of the everyday writes to GitHub}
everyday:
  - hosts: [github.com]
    writes:
      - POST /*/*/{git-upload-pack,git-receive-pack,info/lfs/**}
      - POST /login/{device/code,oauth/access_token}
  - hosts: [api.github.com]
    writes:
      - POST /{graphql,markdown/**}
      - POST|PUT|PATCH|DELETE /repos/*/*/{pulls,issues,comments,labels,milestones,releases,contents,git/refs,check-runs,statuses}/**
      - POST /repos/*/*/{merges,merge-upstream,branches/**/rename,commits/*/comments,check-suites/*/rerequest}
      - POST /repos/*/*/actions/{runs/*/rerun*,runs/*/cancel,jobs/*/rerun}
token_routes: [github.com/login/oauth/access_token]
