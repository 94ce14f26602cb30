// Runs Kafka's tools one after another, so that they share a JVM's start. Each line of input holds
// a main class and its arguments, apart by tabs. Its output ends with a NUL and the exit status.

import java.io.*;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.concurrent.*;

public class Tools {
    static final BlockingQueue<Object> statuses = new LinkedBlockingQueue<>();

    /** The argument names the class through which this release's tools exit. */
    public static void main(String[] arguments) throws Exception {
        var kind = Class.forName(arguments[0] + "$Procedure");
        var exit = Proxy.newProxyInstance(kind.getClassLoader(), new Class<?>[] {kind},
                (proxy, method, given) -> {
                    statuses.add(given[0]);
                    return new CompletableFuture<>().join(); // an exit never returns
                });
        Class.forName(arguments[0]).getMethod("setExitProcedure", kind).invoke(null, exit);

        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var words = line.split("\t");
            new Thread(() -> statuses.add(run(words))).start();
            System.out.println("\n\0" + statuses.take());
        }
    }

    static int run(String[] words) {
        try {
            Object arguments = Arrays.copyOfRange(words, 1, words.length);
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, arguments);
            return 0;
        } catch (ReflectiveOperationException error) {
            error.printStackTrace();
            return 1;
        }
    }
}
