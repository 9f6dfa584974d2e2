import java.util.*;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.resource.*;

/** Adds Kafka ACLs, which aiokafka cannot. Arguments: BROKER USER, then OPERATION TYPE NAME for each. */
public class Grant {
  public static void main(String[] args) throws Exception {
    var bindings = new ArrayList<AclBinding>();
    for (int i = 2; i < args.length; i += 3) {
      String name = args[i + 2];
      boolean prefixed = name.length() > 1 && name.endsWith("*");
      var resource = new ResourcePattern(ResourceType.valueOf(args[i + 1]),
          prefixed ? name.substring(0, name.length() - 1) : name, prefixed ? PatternType.PREFIXED : PatternType.LITERAL);
      var entry = new AccessControlEntry("User:" + args[1], "*", AclOperation.valueOf(args[i]), AclPermissionType.ALLOW);
      bindings.add(new AclBinding(resource, entry));
    }
    try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
      admin.createAcls(bindings).all().get();
      while (!admin.describeAcls(AclBindingFilter.ANY).values().get().containsAll(bindings)) Thread.sleep(50);
    }
  }
}
