module github.com/reapshim/reapshim/hack/protogen

go 1.26.6

require (
	github.com/bufbuild/protocompile v0.14.1
	google.golang.org/protobuf v1.36.12
)

require (
	github.com/containerd/ttrpc v1.2.9 // indirect
	golang.org/x/sync v0.23.0 // indirect
)

tool (
	github.com/containerd/ttrpc/cmd/protoc-gen-go-ttrpc
	google.golang.org/protobuf/cmd/protoc-gen-go
)
