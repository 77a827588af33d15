description: Hugging Face for downloading
allowed_domains: [huggingface.co, hf.co, "*.hf.co", "cdn-lfs*.huggingface.co"]
rules:
  # Segments are counted, since the agent chooses the name of a repository or a branch that it commits to.
  - {action: allow, tool: http.post, resource: "https://huggingface.co/*/git-upload-pack", description: Clone and fetch}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/*/*/git-upload-pack", description: Clone and fetch}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/datasets/*/*/git-upload-pack", description: Clone and fetch}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/spaces/*/*/git-upload-pack", description: Clone and fetch}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/*/info/lfs/objects/batch", description: Git LFS}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/*/*/info/lfs/objects/batch", description: Git LFS}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/datasets/*/*/info/lfs/objects/batch", description: Git LFS}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/spaces/*/*/info/lfs/objects/batch", description: Git LFS}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/api/*/*/*/paths-info/**", description: List files}
  - {action: allow, tool: http.post, resource: "https://huggingface.co/api/*/*/paths-info/main", description: List files}
  - {action: allow, tool: http.get, resource: "https://huggingface.co"}
  - {action: allow, tool: http.head, resource: "https://huggingface.co"}
  - {action: allow, tool: http.get, resource: "https://hf.co"}
  - {action: allow, tool: http.head, resource: "https://hf.co"}
  - {action: allow, tool: http.get, resource: "https://*.hf.co"}
  - {action: allow, tool: http.head, resource: "https://*.hf.co"}
  - {action: allow, tool: http.get, resource: "https://cdn-lfs*.huggingface.co"}
  - {action: allow, tool: http.head, resource: "https://cdn-lfs*.huggingface.co"}
