using System.Diagnostics;
using System.Runtime.InteropServices;

const string Child = "/programs/child";
for (int i = 0; i < 4; i++)
{
    // .NET reaps this one, though nothing waits for it.
    Process.Start(Child).Dispose();

    Spawn(); // LEAK
    Process.Start(Child); // FIX

    int pid = Spawn();
    waitpid(pid, 0, 0); // FIX
}
System.Console.WriteLine("done");
System.Threading.Thread.Sleep(3_600_000);

static int Spawn()
{
    posix_spawn(out int pid, Child, 0, 0, [Child, null], [null]);
    return pid;
}

[DllImport("libc")]
static extern int posix_spawn(out int pid, string path, nint actions, nint attributes, string[] args, string[] env);

[DllImport("libc")]
static extern int waitpid(int pid, nint status, int options);
