package shim

import (
	"context"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/ttrpc"
)

// registerTaskV2 serves the task API of daemons before 2.3. Its messages are
// those of version 3 under other names, which do not travel on the wire.
func registerTaskV2(server *ttrpc.Server, tasks taskapi.TTRPCTaskService) {
	methods := methodSet{}
	add(methods, "Checkpoint", tasks.Checkpoint)
	add(methods, "CloseIO", tasks.CloseIO)
	add(methods, "Connect", tasks.Connect)
	add(methods, "Create", tasks.Create)
	add(methods, "Delete", tasks.Delete)
	add(methods, "Exec", tasks.Exec)
	add(methods, "Kill", tasks.Kill)
	add(methods, "Pause", tasks.Pause)
	add(methods, "Pids", tasks.Pids)
	add(methods, "ResizePty", tasks.ResizePty)
	add(methods, "Resume", tasks.Resume)
	add(methods, "Shutdown", tasks.Shutdown)
	add(methods, "Start", tasks.Start)
	add(methods, "State", tasks.State)
	add(methods, "Stats", tasks.Stats)
	add(methods, "Update", tasks.Update)
	add(methods, "Wait", tasks.Wait)
	server.RegisterService("containerd.task.v2.Task", &ttrpc.ServiceDesc{Methods: methods})
}

type methodSet = map[string]ttrpc.Method

func add[Request, Response any](to methodSet, name string, handle func(context.Context, *Request) (Response, error)) {
	to[name] = func(ctx context.Context, decode func(any) error) (any, error) {
		var request Request
		if err := decode(&request); err != nil {
			return nil, err
		}
		return handle(ctx, &request)
	}
}
