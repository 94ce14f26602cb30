import java.io.FileInputStream;
import java.io.PrintStream;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;

/** Prints each certificate's subject, as Kafka takes it for a principal's name. */
public class Subjects {
    public static void main(String[] files) throws Exception {
        var out = new PrintStream(System.out, true, "UTF-8");
        for (String file : files) {
            var read = CertificateFactory.getInstance("X.509").generateCertificate(new FileInputStream(file));
            out.println(((X509Certificate) read).getSubjectX500Principal().getName());
        }
    }
}
